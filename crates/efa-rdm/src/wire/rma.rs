//! RTW, RTR and RTA (request to write, read and atomic, section 3.3): the emulated one-sided operations.
//!
//! The document's `REQ_RMA` flag is never set on the wire, so only the type tells them apart.

use efa_core::{Atomic, AtomicOp};
use efa_device::Reader;

use super::header::{self, Base, Emit, In, Out, Parsed, flag};
use super::{RmaIovArray, RmaIovs, Sender};

pub(crate) const EAGER_RTW: u8 = 70;
const LONGCTS_RTW: u8 = 71;
const SHORT_RTR: u8 = 72;
const LONGCTS_RTR: u8 = 73;
const WRITE_RTA: u8 = 74;
const FETCH_RTA: u8 = 75;
const COMPARE_RTA: u8 = 76;
const LONGREAD_RTW: u8 = 130;
const DC_EAGER_RTW: u8 = 139;
const DC_LONGCTS_RTW: u8 = 140;
const DC_WRITE_RTA: u8 = 141;

const IS_ATOMIC: u16 = 0x20;

/// A request to write (section 3.3). With no target it only asks for a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rtw<T = RmaIovs> {
    /// The ranges to write.
    pub target: T,
    /// Data for a completion at the target.
    pub cq_data: Option<u64>,
    /// How the payload moves.
    pub transfer: WriteTransfer,
}

/// A write's subprotocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTransfer {
    /// The whole payload is in this packet (section 3.3).
    Eager {
        /// The `send_id` to put in a RECEIPT, in the delivery-complete form.
        receipt: Option<u32>,
    },
    /// The first bytes are in this packet, and the rest waits for CTS (section 3.3).
    LongCts {
        /// The length of the whole write.
        msg_length: u64,
        /// The requester's id for the transfer.
        send_id: u32,
        /// How many packets the requester would like granted.
        credit_request: u32,
        /// Whether to answer with RECEIPT.
        receipt: bool,
    },
    /// The responder reads the payload by RDMA (section 4.1).
    LongRead {
        /// The length of the whole write.
        msg_length: u64,
        /// The requester's id for the transfer.
        send_id: u32,
        /// The requester's registered buffer.
        source: RmaIovs,
        /// An addition of efa-rs: the transfer ends with FETCHED and CONFIRM, in place of EOR.
        confirms: bool,
    },
}

impl Rtw {
    /// Returns a write with no target, which any endpoint takes and which changes nothing.
    pub(crate) fn empty(receipt: Option<u32>) -> Self {
        Self {
            target: RmaIovs::default(),
            cq_data: None,
            transfer: WriteTransfer::Eager { receipt },
        }
    }

    pub(crate) fn has_kind(kind: u8) -> bool {
        matches!(kind, EAGER_RTW | LONGCTS_RTW | LONGREAD_RTW | DC_EAGER_RTW | DC_LONGCTS_RTW)
    }
}

impl<T> Rtw<T> {
    #[inline]
    pub(crate) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self>
    where
        T: RmaIovArray,
    {
        let target_count = packet.get_u32()?;
        let (msg_length, send_id, word) = match base.kind {
            EAGER_RTW => (0, 0, 0),
            DC_EAGER_RTW => (0, packet.get_padded_u32()?, 0),
            _ => (packet.get_u64()?, packet.get_u32()?, packet.get_u32()?),
        };
        let target = T::parse(target_count, packet)?;
        let (cq_data, sender) = header::parse_options(base, packet)?;
        let receipt = matches!(base.kind, DC_EAGER_RTW | DC_LONGCTS_RTW);
        let transfer = match base.kind {
            EAGER_RTW | DC_EAGER_RTW => {
                WriteTransfer::Eager { receipt: receipt.then_some(send_id) }
            }
            LONGREAD_RTW => WriteTransfer::LongRead {
                msg_length,
                send_id,
                source: RmaIovs::parse(word, packet)?,
                confirms: base.has(header::CONFIRMS),
            },
            _ => WriteTransfer::LongCts { msg_length, send_id, credit_request: word, receipt },
        };
        Ok((Self { target, cq_data, transfer }, sender))
    }
}

impl<T: RmaIovArray> Emit for Rtw<T> {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let (kind, long) = match self.transfer {
            WriteTransfer::Eager { receipt: None } => (EAGER_RTW, None),
            WriteTransfer::Eager { receipt: Some(_) } => (DC_EAGER_RTW, None),
            WriteTransfer::LongCts { msg_length, send_id, credit_request, receipt } => {
                let kind = if receipt { DC_LONGCTS_RTW } else { LONGCTS_RTW };
                (kind, Some((msg_length, send_id, credit_request)))
            }
            WriteTransfer::LongRead { msg_length, send_id, source, .. } => {
                (LONGREAD_RTW, Some((msg_length, send_id, source.count())))
            }
        };
        let confirms = matches!(self.transfer, WriteTransfer::LongRead { confirms: true, .. });
        header::emit_req_base(kind, flag(header::CONFIRMS, confirms), self.cq_data, sender, out);
        out.put_u32(self.target.count());
        if let WriteTransfer::Eager { receipt: Some(send_id) } = self.transfer {
            out.put_padded_u32(send_id);
        }
        if let Some((msg_length, send_id, word)) = long {
            out.put_u64(msg_length);
            out.put_u32(send_id);
            out.put_u32(word);
        }
        self.target.emit(out);
        header::emit_options(self.cq_data, sender, out);
        if let WriteTransfer::LongRead { source, .. } = &self.transfer {
            source.emit(out);
        }
    }
}

/// A request to read (section 3.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rtr {
    /// The ranges to read.
    pub source: RmaIovs,
    /// The total length of `source`.
    pub msg_length: u64,
    /// The requester's id for the operation.
    pub recv_id: u32,
    /// The first grant. Table 3.10 calls it padding in a short read, but it is set there too.
    pub recv_length: u32,
    /// The packet is LONGCTS_RTR rather than SHORT_RTR. A responder treats them alike.
    pub is_long: bool,
    /// Remote CQ data, which a responder ignores on a read.
    pub cq_data: Option<u64>,
}

impl Rtr {
    pub(crate) fn has_kind(kind: u8) -> bool {
        matches!(kind, SHORT_RTR | LONGCTS_RTR)
    }

    #[inline]
    pub(crate) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (count, msg_length) = (packet.get_u32()?, packet.get_u64()?);
        let (recv_id, recv_length) = (packet.get_u32()?, packet.get_u32()?);
        let source = RmaIovs::parse(count, packet)?;
        let (cq_data, sender) = header::parse_options(base, packet)?;
        let is_long = base.kind == LONGCTS_RTR;
        Ok((Self { source, msg_length, recv_id, recv_length, is_long, cq_data }, sender))
    }
}

impl Emit for Rtr {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let kind = if self.is_long { LONGCTS_RTR } else { SHORT_RTR };
        header::emit_req_base(kind, 0, self.cq_data, sender, out);
        out.put_u32(self.source.count());
        out.put_u64(self.msg_length);
        out.put_u32(self.recv_id);
        out.put_u32(self.recv_length);
        self.source.emit(out);
        header::emit_options(self.cq_data, sender, out);
    }
}

/// A request to do an atomic (section 3.3). The operands follow, then any values to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rta<T = RmaIovs> {
    /// The atomic's place in the sequence that it shares with messages.
    pub msg_id: u32,
    /// The ranges to change, with lengths in bytes.
    pub target: T,
    /// libfabric's `fi_datatype`.
    pub datatype: u32,
    /// libfabric's `fi_op`.
    pub op: u32,
    /// The kind of atomic, which decides its response.
    pub kind: AtomicKind,
    /// Data for a completion at the responder.
    pub cq_data: Option<u64>,
}

/// How an atomic is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    /// A write atomic, answered with a RECEIPT for this `send_id`, or not at all, whatever table 1.2 says.
    Write(Option<u32>),
    /// A fetch atomic, answered with an ATOMRSP for this `recv_id`.
    Fetch(u32),
    /// A compare atomic, answered with an ATOMRSP for this `recv_id`.
    Compare(u32),
}

impl AtomicKind {
    /// Returns the kind of an operation. It has an `id` only if it waits for a response.
    #[inline]
    pub(crate) fn of(op: AtomicOp, fetches: bool, id: Option<u32>) -> Self {
        match id.filter(|_| fetches) {
            Some(id) if op.has_compare() => Self::Compare(id),
            Some(id) => Self::Fetch(id),
            None => Self::Write(id),
        }
    }

    #[inline]
    fn from_wire(kind: u8, id: u32) -> Self {
        match kind {
            FETCH_RTA => Self::Fetch(id),
            COMPARE_RTA => Self::Compare(id),
            kind => Self::Write((kind == DC_WRITE_RTA).then_some(id)),
        }
    }

    #[inline]
    fn to_wire(self) -> (u8, u32) {
        match self {
            Self::Write(None) => (WRITE_RTA, 0),
            Self::Write(Some(id)) => (DC_WRITE_RTA, id),
            Self::Fetch(id) => (FETCH_RTA, id),
            Self::Compare(id) => (COMPARE_RTA, id),
        }
    }
}

impl Rta {
    #[inline]
    pub(crate) fn has_kind(kind: u8) -> bool {
        matches!(kind, WRITE_RTA | FETCH_RTA | COMPARE_RTA | DC_WRITE_RTA)
    }
}

impl<T> Rta<T> {
    #[inline]
    pub(crate) fn new(
        msg_id: u32,
        target: T,
        atomic: Atomic,
        kind: AtomicKind,
        cq_data: Option<u64>,
    ) -> Self {
        Self {
            msg_id,
            target,
            datatype: atomic.datatype as u32,
            op: atomic.op as u32,
            kind,
            cq_data,
        }
    }

    #[inline]
    pub(crate) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self>
    where
        T: RmaIovArray,
    {
        let (msg_id, count) = (packet.get_u32()?, packet.get_u32()?);
        let (datatype, op) = (packet.get_u32()?, packet.get_u32()?);
        let kind = AtomicKind::from_wire(base.kind, packet.get_u32()?);
        let target = T::parse(count, packet)?;
        let (cq_data, sender) = header::parse_options(base, packet)?;
        Ok((Self { msg_id, target, datatype, op, kind, cq_data }, sender))
    }
}

impl<T: RmaIovArray> Emit for Rta<T> {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let (kind, id) = self.kind.to_wire();
        header::emit_req_base(kind, IS_ATOMIC, self.cq_data, sender, out);
        for word in &[self.msg_id, self.target.count(), self.datatype, self.op, id] {
            out.put_u32(*word);
        }
        self.target.emit(out);
        header::emit_options(self.cq_data, sender, out);
    }
}
