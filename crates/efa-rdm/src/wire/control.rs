//! The non-REQ packets, which answer a request or continue a transfer.

use efa_device::Reader;

use super::header::{Base, Emit, HAS_CONNID, In, Out, Parsed, flag};
use super::{RmaIov, RmaIovArray, Sender};

/// Interprets the `multiuse` field, which is the connid if CONNID_HDR is set, and padding otherwise.
#[inline]
fn sender(base: Base, word: u32) -> Sender {
    Sender { raw_addr: None, connid: base.has(HAS_CONNID).then_some(word) }
}

/// Writes the base header and returns the value of the `multiuse` field.
#[inline]
fn emit_base(kind: u8, flags: u16, sender: &Sender, out: &mut impl Out) -> u32 {
    let connid = sender.any_connid();
    Base { kind, flags: flags | flag(HAS_CONNID, connid.is_some()) }.emit(out);
    connid.unwrap_or(0)
}

/// CTS (section 3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cts {
    /// The sender's id for the transfer.
    pub send_id: u32,
    /// The receiver's id for the transfer.
    pub recv_id: u32,
    /// Exactly this many more bytes are to be sent. It replaces the last grant.
    pub recv_length: u64,
    /// The transfer is an emulated read.
    pub for_read: bool,
}

impl Cts {
    pub(super) const KIND: u8 = 3;
    const FOR_READ: u16 = 0x80;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let sender = sender(base, packet.get_u32()?);
        let (send_id, recv_id, recv_length) =
            (packet.get_u32()?, packet.get_u32()?, packet.get_u64()?);
        Ok((Self { send_id, recv_id, recv_length, for_read: base.has(Self::FOR_READ) }, sender))
    }
}

impl Emit for Cts {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, flag(Self::FOR_READ, self.for_read), sender, out);
        [connid, self.send_id, self.recv_id].into_iter().for_each(|word| out.put_u32(word));
        out.put_u64(self.recv_length);
    }
}

/// CTSDATA (section 3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CtsData {
    /// The receiver's id for the transfer.id for the transfer.
    pub recv_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
    /// The offset of those bytes in the transfer.
    pub seg_offset: u64,
}

impl CtsData {
    pub(super) const KIND: u8 = 4;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (recv_id, seg_length, seg_offset) =
            (packet.get_u32()?, packet.get_u64()?, packet.get_u64()?);
        let connid = if base.has(HAS_CONNID) { packet.get_padded_u32()? } else { 0 };
        Ok((Self { recv_id, seg_length, seg_offset }, sender(base, connid)))
    }
}

impl Emit for CtsData {
    #[inline]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        emit_base(Self::KIND, 0, sender, out);
        out.put_u32(self.recv_id);
        out.put_u64(self.seg_length);
        out.put_u64(self.seg_offset);
        if let Some(connid) = sender.any_connid() {
            out.put_padded_u32(connid);
        }
    }
}

/// READRSP (section 3.3). The document has the two ids the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRsp {
    /// The requester's id for the transfer.
    pub recv_id: u32,
    /// The responder's id for the transfer.
    pub send_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
}

impl ReadRsp {
    pub(super) const KIND: u8 = 5;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let sender = sender(base, packet.get_u32()?);
        let (recv_id, send_id, seg_length) =
            (packet.get_u32()?, packet.get_u32()?, packet.get_u64()?);
        Ok((Self { recv_id, send_id, seg_length }, sender))
    }
}

impl Emit for ReadRsp {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [connid, self.recv_id, self.send_id].into_iter().for_each(|word| out.put_u32(word));
        out.put_u64(self.seg_length);
    }
}

/// EOR (section 4.1), READ_NACK (section 4.7), and the additions FETCHED and CONFIRM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// The sender's id for the transfer.
    pub send_id: u32,
    /// The receiver's id for the transfer.
    pub recv_id: u32,
}

impl Ids {
    pub(super) const EOR: u8 = 7;
    pub(super) const READ_NACK: u8 = 11;
    pub(super) const FETCHED: u8 = 61;
    pub(super) const CONFIRM: u8 = 62;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((
            Self { send_id: packet.get_u32()?, recv_id: packet.get_u32()? },
            sender(base, packet.get_u32()?),
        ))
    }

    pub(super) fn emit(&self, kind: u8, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(kind, 0, sender, out);
        [self.send_id, self.recv_id, connid].into_iter().for_each(|word| out.put_u32(word));
    }
}

/// ATOMRSP (section 3.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomRsp {
    /// The requester's id for the operation.
    pub recv_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
}

impl AtomRsp {
    pub(crate) const KIND: u8 = 8;

    #[inline]
    pub(crate) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let sender = sender(base, packet.get_padded_u32()?);
        Ok((Self { recv_id: packet.get_u32()?, seg_length: packet.get_u64()? }, sender))
    }
}

impl Emit for AtomRsp {
    #[inline]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        out.put_padded_u32(connid);
        out.put_u32(self.recv_id);
        out.put_u64(self.seg_length);
    }
}

/// RECEIPT (section 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The sender's id for the operation.
    pub send_id: u32,
    /// The message's id. It means nothing for a write or an atomic.
    pub msg_id: u32,
}

impl Receipt {
    pub(super) const KIND: u8 = 10;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((
            Self { send_id: packet.get_u32()?, msg_id: packet.get_u32()? },
            sender(base, packet.get_u32()?),
        ))
    }
}

impl Emit for Receipt {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.send_id, self.msg_id, connid].into_iter().for_each(|word| out.put_u32(word));
    }
}

/// PEER_ERROR, which libfabric has after 2.6.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerError {
    /// The id of the operation that has failed.
    pub op_id: u32,
    /// Which kind of id `op_id` is.
    pub ref_kind: u32,
    /// The provider's error number.
    pub prov_errno: u32,
}

impl PeerError {
    /// A `ref_kind`: `op_id` is the recipient's id for an operation.
    pub const OPERATION: u32 = 0;
    /// A `ref_kind`: `op_id` is the `msg_id` of a message that has partly arrived.
    pub const MESSAGE: u32 = 1;
    /// A `ref_kind`: `op_id` is a `msg_id` of which nothing has arrived.
    pub const SKIP: u32 = 2;

    pub(super) const KIND: u8 = 12;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (op_id, ref_kind, prov_errno) =
            (packet.get_u32()?, packet.get_u32()?, packet.get_u32()?);
        Ok((Self { op_id, ref_kind, prov_errno }, sender(base, packet.get_u32()?)))
    }
}

impl Emit for PeerError {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.op_id, self.ref_kind, self.prov_errno, connid]
            .into_iter()
            .for_each(|w| out.put_u32(w));
    }
}

/// THROTTLE, an addition of efa-rs: it asks a sender to keep its payloads until they are matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// Counts these packets, since they may overtake each other. Odd asks, and even releases.
    pub epoch: u32,
}

impl Throttle {
    pub(super) const KIND: u8 = 63;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((Self { epoch: packet.get_u32()? }, sender(base, packet.get_u32()?)))
    }
}

impl Emit for Throttle {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.epoch, connid].into_iter().for_each(|word| out.put_u32(word));
    }
}

/// ACCESSED, an addition of efa-rs: a peer on this host has read or written memory by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accessed {
    /// The access was a write.
    pub is_write: bool,
    /// How many bytes moved.
    pub len: u64,
    /// The data for the target's completion.
    pub cq_data: Option<u64>,
}

impl Accessed {
    pub(super) const KIND: u8 = 60;
    const IS_WRITE: u16 = 1;
    const HAS_CQ_DATA: u16 = 2;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (sender, len, data) =
            (sender(base, packet.get_u32()?), packet.get_u64()?, packet.get_u64()?);
        let cq_data = base.has(Self::HAS_CQ_DATA).then_some(data);
        Ok((Self { is_write: base.has(Self::IS_WRITE), len, cq_data }, sender))
    }
}

impl Emit for Accessed {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let flags =
            flag(Self::IS_WRITE, self.is_write) | flag(Self::HAS_CQ_DATA, self.cq_data.is_some());
        let connid = emit_base(Self::KIND, flags, sender, out);
        out.put_u32(connid);
        out.put_u64(self.len);
        out.put_u64(self.cq_data.unwrap_or(0));
    }
}

/// PUSH, an addition of efa-rs: the receiver of a message asks its sender to copy the end of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Push {
    /// The two ids of the transfer.
    pub ids: Ids,
    /// The offset in the message of the first byte to copy.
    pub offset: u64,
    /// Where the bytes belong.
    pub to: RmaIov,
}

impl Push {
    pub(super) const KIND: u8 = 58;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (ids, sender) = Ids::parse(base, packet)?;
        let (offset, [to]) = (packet.get_u64()?, RmaIovArray::parse(1, packet)?);
        Ok((Self { ids, offset, to }, sender))
    }
}

impl Emit for Push {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        self.ids.emit(Self::KIND, sender, out);
        out.put_u64(self.offset);
        [self.to].emit(out);
    }
}

/// PUSHED, the answer to PUSH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pushed {
    /// The receiver's id for the transfer.
    pub recv_id: u32,
    /// All the bytes were copied.
    pub is_done: bool,
}

impl Pushed {
    pub(super) const KIND: u8 = 59;
    const IS_DONE: u16 = 1;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (sender, recv_id) = (sender(base, packet.get_u32()?), packet.get_u32()?);
        Ok((Self { recv_id, is_done: base.has(Self::IS_DONE) }, sender))
    }
}

impl Emit for Pushed {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, flag(Self::IS_DONE, self.is_done), sender, out);
        [connid, self.recv_id].into_iter().for_each(|word| out.put_u32(word));
    }
}
