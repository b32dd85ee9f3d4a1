//! Requests to write, to read and to do an atomic: the emulated one-sided operations.
//!
//! The document's `REQ_RMA` flag is never set on the wire, so only the type tells them apart.

use efa_core::{AtomicOp, RmaIov};
use efa_device::Reader;

use super::fields::{Base, Emit, In, Out, Parsed, flag};
use super::{RmaIovs, Sender, req};

const EAGER_RTW: u8 = 70;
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
pub struct Rtw {
    /// Where to write.
    pub target: RmaIovs,
    /// Data for a completion at the target.
    pub cq_data: Option<u64>,
    /// How the payload moves.
    pub transfer: WriteTransfer,
}

/// A write's subprotocol. The fields are those of [`Transfer`](super::Transfer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTransfer {
    Eager { receipt: Option<u32> },
    LongCts { msg_length: u64, send_id: u32, credit_request: u32, receipt: bool },
    LongRead { msg_length: u64, send_id: u32, source: RmaIovs, confirms: bool },
}

/// An eager write to one range, without a receipt, which is nearly every write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainWrite {
    pub(crate) target: RmaIov,
    pub(crate) cq_data: Option<u64>,
}

impl PlainWrite {
    /// Returns it with its sender's connid. `None` for any other packet.
    #[inline(always)]
    pub(crate) fn parse(packet: &mut Reader<'_>) -> Option<(Self, Option<u32>)> {
        let base = Base::parse(packet).ok()?;
        if base.kind != EAGER_RTW || base.has(req::HAS_RAW_ADDR) || packet.word() != Ok(1) {
            return None;
        }
        let target = req::parse_iov(packet).ok()?;
        let (cq_data, sender) = req::parse_options(base, packet).ok()?;
        Some((Self { target, cq_data }, sender.connid))
    }
}

impl Emit for PlainWrite {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        req::emit_base(EAGER_RTW, 0, self.cq_data, sender, out);
        out.word(1);
        req::emit_iov(&self.target, out);
        req::emit_options(self.cq_data, sender, out);
    }
}

impl Rtw {
    /// Asks for a handshake, or whether the peer is still there.
    pub(crate) fn probe() -> Self {
        let transfer = WriteTransfer::Eager { receipt: None };
        Self { target: RmaIovs::default(), cq_data: None, transfer }
    }

    pub(super) fn has_kind(kind: u8) -> bool {
        matches!(kind, EAGER_RTW | LONGCTS_RTW | LONGREAD_RTW | DC_EAGER_RTW | DC_LONGCTS_RTW)
    }

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let target_count = packet.word()?;
        let (msg_length, send_id, word) = match base.kind {
            EAGER_RTW => (0, 0, 0),
            DC_EAGER_RTW => (0, packet.padded_word()?, 0),
            _ => (packet.long()?, packet.word()?, packet.word()?),
        };
        let target = RmaIovs::parse(target_count, packet)?;
        let (cq_data, sender) = req::parse_options(base, packet)?;
        let receipt = matches!(base.kind, DC_EAGER_RTW | DC_LONGCTS_RTW);
        let transfer = match base.kind {
            EAGER_RTW | DC_EAGER_RTW => {
                WriteTransfer::Eager { receipt: receipt.then_some(send_id) }
            }
            LONGREAD_RTW => WriteTransfer::LongRead {
                msg_length,
                send_id,
                source: RmaIovs::parse(word, packet)?,
                confirms: base.has(req::CONFIRMS),
            },
            _ => WriteTransfer::LongCts { msg_length, send_id, credit_request: word, receipt },
        };
        Ok((Self { target, cq_data, transfer }, sender))
    }
}

impl Emit for Rtw {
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
        req::emit_base(kind, flag(req::CONFIRMS, confirms), self.cq_data, sender, out);
        out.word(self.target.count());
        if let WriteTransfer::Eager { receipt: Some(send_id) } = self.transfer {
            out.padded_word(send_id);
        }
        if let Some((msg_length, send_id, word)) = long {
            out.long(msg_length);
            out.word(send_id);
            out.word(word);
        }
        self.target.emit(out);
        req::emit_options(self.cq_data, sender, out);
        if let WriteTransfer::LongRead { source, .. } = &self.transfer {
            source.emit(out);
        }
    }
}

/// A request to read (section 3.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rtr {
    /// What to read.
    pub source: RmaIovs,
    /// Its total length.
    pub msg_length: u64,
    /// The reader's name for the operation.
    pub recv_id: u32,
    /// The first grant. Table 3.10 calls it padding in a short read, but it is set there too.
    pub recv_length: u32,
    /// It is LONGCTS_RTR rather than SHORT_RTR. A responder treats them alike.
    pub is_long: bool,
    /// Ignored.
    pub cq_data: Option<u64>,
}

impl Rtr {
    pub(super) fn has_kind(kind: u8) -> bool {
        matches!(kind, SHORT_RTR | LONGCTS_RTR)
    }

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (count, msg_length) = (packet.word()?, packet.long()?);
        let (recv_id, recv_length) = (packet.word()?, packet.word()?);
        let source = RmaIovs::parse(count, packet)?;
        let (cq_data, sender) = req::parse_options(base, packet)?;
        let is_long = base.kind == LONGCTS_RTR;
        Ok((Self { source, msg_length, recv_id, recv_length, is_long, cq_data }, sender))
    }
}

impl Emit for Rtr {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let kind = if self.is_long { LONGCTS_RTR } else { SHORT_RTR };
        req::emit_base(kind, 0, self.cq_data, sender, out);
        out.word(self.source.count());
        out.long(self.msg_length);
        out.word(self.recv_id);
        out.word(self.recv_length);
        self.source.emit(out);
        req::emit_options(self.cq_data, sender, out);
    }
}

/// A request to do an atomic (section 3.5). The operands follow, then any values to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rta {
    /// Its place in the sequence that it shares with messages.
    pub msg_id: u32,
    /// What to change, with lengths in bytes.
    pub target: RmaIovs,
    /// libfabric's `fi_datatype`.
    pub datatype: u32,
    /// libfabric's `fi_op`.
    pub op: u32,
    /// What the answer is.
    pub kind: AtomicKind,
    /// Ignored.
    pub cq_data: Option<u64>,
}

/// How an atomic is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    /// With a RECEIPT for this `send_id`, or not at all, whatever table 1.2 says.
    Write(Option<u32>),
    /// With an ATOMRSP for this `recv_id`.
    Fetch(u32),
    /// As for `Fetch`.
    Compare(u32),
}

impl AtomicKind {
    /// For an operation with this `id`, which it has only if it waits for an answer.
    #[inline(always)]
    pub(crate) fn of(op: AtomicOp, fetches: bool, id: Option<u32>) -> Self {
        match id.filter(|_| fetches) {
            Some(id) if op.has_compare() => Self::Compare(id),
            Some(id) => Self::Fetch(id),
            None => Self::Write(id),
        }
    }

    #[inline(always)]
    fn from_wire(kind: u8, id: u32) -> Self {
        match kind {
            FETCH_RTA => Self::Fetch(id),
            COMPARE_RTA => Self::Compare(id),
            kind => Self::Write((kind == DC_WRITE_RTA).then_some(id)),
        }
    }

    #[inline(always)]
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
    #[inline(always)]
    pub(super) fn has_kind(kind: u8) -> bool {
        matches!(kind, WRITE_RTA | FETCH_RTA | COMPARE_RTA | DC_WRITE_RTA)
    }

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (msg_id, count) = (packet.word()?, packet.word()?);
        let (datatype, op) = (packet.word()?, packet.word()?);
        let kind = AtomicKind::from_wire(base.kind, packet.word()?);
        let target = RmaIovs::parse(count, packet)?;
        let (cq_data, sender) = req::parse_options(base, packet)?;
        Ok((Self { msg_id, target, datatype, op, kind, cq_data }, sender))
    }
}

impl Emit for Rta {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let (kind, id) = self.kind.to_wire();
        req::emit_base(kind, IS_ATOMIC, self.cq_data, sender, out);
        let words = [self.msg_id, self.target.count(), self.datatype, self.op, id];
        words.into_iter().for_each(|word| out.word(word));
        self.target.emit(out);
        req::emit_options(self.cq_data, sender, out);
    }
}

/// An atomic on one range, without CQ data, which is nearly every atomic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainAtomic {
    pub(crate) msg_id: u32,
    pub(crate) target: RmaIov,
    pub(crate) datatype: u32,
    pub(crate) op: u32,
    pub(crate) kind: AtomicKind,
}

impl PlainAtomic {
    /// Returns it with its sender's connid. `None` for any other packet.
    #[inline(always)]
    pub(crate) fn parse(packet: &mut Reader<'_>) -> Option<(Self, Option<u32>)> {
        let is_plain = |base: &Base| Rta::has_kind(base.kind) && !base.has(req::HAS_RAW_ADDR);
        let base = Base::parse(packet).ok().filter(is_plain)?;
        let (msg_id, count, datatype, op) =
            (packet.u32()?, packet.u32()?, packet.u32()?, packet.u32()?);
        let kind = AtomicKind::from_wire(base.kind, packet.u32()?);
        let target = req::parse_iov(packet).ok().filter(|_| count == 1)?;
        let (None, sender) = req::parse_options(base, packet).ok()? else { return None };
        Some((Self { msg_id, target, datatype, op, kind }, sender.connid))
    }
}

impl Emit for PlainAtomic {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let (kind, id) = self.kind.to_wire();
        req::emit_base(kind, IS_ATOMIC, None, sender, out);
        [self.msg_id, 1, self.datatype, self.op, id].into_iter().for_each(|word| out.word(word));
        req::emit_iov(&self.target, out);
        req::emit_options(None, sender, out);
    }
}
