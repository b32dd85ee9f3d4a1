//! The packets that answer a request or carry on a transfer.

use efa_device::Reader;

use super::Sender;
use super::fields::{Base, Emit, HAS_CONNID, In, Out, Parsed, flag};

/// Most of these have a word that is the connid if the flag says so, and padding otherwise.
#[inline(always)]
fn sender(base: Base, word: u32) -> Sender {
    Sender { raw_addr: None, connid: base.has(HAS_CONNID).then_some(word) }
}

/// Writes the base header and returns that word.
#[inline(always)]
fn emit_base(kind: u8, flags: u16, sender: &Sender, out: &mut impl Out) -> u32 {
    let connid = sender.any_connid();
    Base { kind, flags: flags | flag(HAS_CONNID, connid.is_some()) }.emit(out);
    connid.unwrap_or(0)
}

/// CTS (section 3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cts {
    /// The sender's name for the transfer.
    pub send_id: u32,
    /// The receiver's.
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
        let sender = sender(base, packet.word()?);
        let (send_id, recv_id, recv_length) = (packet.word()?, packet.word()?, packet.long()?);
        Ok((Self { send_id, recv_id, recv_length, for_read: base.has(Self::FOR_READ) }, sender))
    }
}

impl Emit for Cts {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, flag(Self::FOR_READ, self.for_read), sender, out);
        [connid, self.send_id, self.recv_id].into_iter().for_each(|word| out.word(word));
        out.long(self.recv_length);
    }
}

/// CTSDATA (section 3.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CtsData {
    /// The receiver's name for the transfer.
    pub recv_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
    /// Where in the transfer they belong.
    pub seg_offset: u64,
}

impl CtsData {
    pub(super) const KIND: u8 = 4;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (recv_id, seg_length, seg_offset) = (packet.word()?, packet.long()?, packet.long()?);
        let connid = if base.has(HAS_CONNID) { packet.padded_word()? } else { 0 };
        Ok((Self { recv_id, seg_length, seg_offset }, sender(base, connid)))
    }
}

impl Emit for CtsData {
    #[inline]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        emit_base(Self::KIND, 0, sender, out);
        out.word(self.recv_id);
        out.long(self.seg_length);
        out.long(self.seg_offset);
        if let Some(connid) = sender.any_connid() {
            out.padded_word(connid);
        }
    }
}

/// READRSP (section 3.4). The document has the two ids the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRsp {
    /// The reader's name for the transfer.
    pub recv_id: u32,
    /// The responder's.
    pub send_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
}

impl ReadRsp {
    pub(super) const KIND: u8 = 5;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let sender = sender(base, packet.word()?);
        let (recv_id, send_id, seg_length) = (packet.word()?, packet.word()?, packet.long()?);
        Ok((Self { recv_id, send_id, seg_length }, sender))
    }
}

impl Emit for ReadRsp {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [connid, self.recv_id, self.send_id].into_iter().for_each(|word| out.word(word));
        out.long(self.seg_length);
    }
}

/// EOR (section 4.1), READ_NACK (section 4.7), and our FETCHED and CONFIRM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// The sender's name for the transfer.
    pub send_id: u32,
    /// The receiver's.
    pub recv_id: u32,
}

impl Ids {
    pub(super) const EOR: u8 = 7;
    pub(super) const READ_NACK: u8 = 11;
    pub(super) const FETCHED: u8 = 61;
    pub(super) const CONFIRM: u8 = 62;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((
            Self { send_id: packet.word()?, recv_id: packet.word()? },
            sender(base, packet.word()?),
        ))
    }

    pub(super) fn emit(&self, kind: u8, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(kind, 0, sender, out);
        [self.send_id, self.recv_id, connid].into_iter().for_each(|word| out.word(word));
    }
}

/// ATOMRSP (section 3.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomRsp {
    /// The initiator's name for the operation.
    pub recv_id: u32,
    /// How many bytes follow.
    pub seg_length: u64,
}

impl AtomRsp {
    pub(super) const KIND: u8 = 8;

    /// Returns it with its sender's connid. `None` for any other packet.
    #[inline(always)]
    pub(crate) fn parse_alone(packet: &mut Reader<'_>) -> Option<(Self, Option<u32>)> {
        let base = Base::parse(packet).ok().filter(|base| base.kind == Self::KIND)?;
        Self::parse(base, packet).ok().map(|(answer, sender)| (answer, sender.connid))
    }

    #[inline(always)]
    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let sender = sender(base, packet.padded_word()?);
        Ok((Self { recv_id: packet.word()?, seg_length: packet.long()? }, sender))
    }
}

impl Emit for AtomRsp {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        out.padded_word(connid);
        out.word(self.recv_id);
        out.long(self.seg_length);
    }
}

/// RECEIPT (section 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The sender's name for the operation.
    pub send_id: u32,
    /// The message's id. It means nothing for a write or an atomic.
    pub msg_id: u32,
}

impl Receipt {
    pub(super) const KIND: u8 = 10;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((Self { send_id: packet.word()?, msg_id: packet.word()? }, sender(base, packet.word()?)))
    }
}

impl Emit for Receipt {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.send_id, self.msg_id, connid].into_iter().for_each(|word| out.word(word));
    }
}

/// PEER_ERROR, which libfabric has after 2.6.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerError {
    /// What has failed.
    pub op_id: u32,
    /// What `op_id` is.
    pub ref_kind: u32,
    /// The provider's error number.
    pub prov_errno: u32,
}

impl PeerError {
    /// A `ref_kind`: `op_id` is the recipient's name for an operation.
    pub const OPERATION: u32 = 0;
    /// A `ref_kind`: `op_id` is the `msg_id` of a message that has partly arrived.
    pub const MESSAGE: u32 = 1;
    /// A `ref_kind`: `op_id` is a `msg_id` of which nothing has arrived.
    pub const SKIP: u32 = 2;

    pub(super) const KIND: u8 = 12;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let (op_id, ref_kind, prov_errno) = (packet.word()?, packet.word()?, packet.word()?);
        Ok((Self { op_id, ref_kind, prov_errno }, sender(base, packet.word()?)))
    }
}

impl Emit for PeerError {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.op_id, self.ref_kind, self.prov_errno, connid].into_iter().for_each(|w| out.word(w));
    }
}

/// THROTTLE, which is ours: it asks a sender to keep its payloads until they are matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    /// Counts these packets, since they may overtake each other. Odd asks, and even releases.
    pub epoch: u32,
}

impl Throttle {
    pub(super) const KIND: u8 = 63;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        Ok((Self { epoch: packet.word()? }, sender(base, packet.word()?)))
    }
}

impl Emit for Throttle {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let connid = emit_base(Self::KIND, 0, sender, out);
        [self.epoch, connid].into_iter().for_each(|word| out.word(word));
    }
}

/// ACCESSED, which is ours: a peer on this host has read or written memory by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accessed {
    /// It was a write.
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
        let (sender, len, data) = (sender(base, packet.word()?), packet.long()?, packet.long()?);
        let cq_data = base.has(Self::HAS_CQ_DATA).then_some(data);
        Ok((Self { is_write: base.has(Self::IS_WRITE), len, cq_data }, sender))
    }
}

impl Emit for Accessed {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let flags =
            flag(Self::IS_WRITE, self.is_write) | flag(Self::HAS_CQ_DATA, self.cq_data.is_some());
        let connid = emit_base(Self::KIND, flags, sender, out);
        out.word(connid);
        out.long(self.len);
        out.long(self.cq_data.unwrap_or(0));
    }
}
