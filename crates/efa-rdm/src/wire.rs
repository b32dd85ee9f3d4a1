//! Parses and writes the packets of protocol v4, for tools that decode captures and for tests.
//!
//! Section numbers refer to `efa_rdm_protocol_v4.md` in libfabric 2.6.0. Where that document and the
//! C provider disagree, this module follows the provider and says so. Fields are little-endian and
//! may be unaligned.
//!
//! A [`Header`] is all that comes before the payload. Parsing leaves the reader at the payload, and
//! checks only the form of a packet, not whether an endpoint expects it.
//!
//! ```
//! use efa_rdm::device::Reader;
//! use efa_rdm::wire::{Body, Header, Rtm};
//!
//! // An EAGER_MSGRTM with msg_id 7.
//! let mut packet = Reader::from(&b"\x40\x04\x04\x00\x07\x00\x00\x00ping"[..]);
//! let header = Header::parse(&mut packet)?;
//! assert!(matches!(header.body, Body::Rtm(Rtm { msg_id: 7, tag: None, .. })));
//! assert_eq!(packet.to_vec(), b"ping");
//! # Ok::<(), efa_rdm::wire::Malformed>(())
//! ```

mod control;
mod handshake;
mod header;
pub(crate) mod notice;
mod rma;
mod rma_iovs;
mod rtm;

pub use control::{
    Accessed, AtomRsp, Cts, CtsData, Ids, PeerError, Push, Pushed, ReadRsp, Receipt, Throttle,
};
pub use efa_core::RmaIov;
use efa_device::{Addr, Reader, Writer};
pub use handshake::{Features, Handshake, ResyncHeader};
use header::Out;
pub(crate) use header::{Base, Emit, HAS_RAW_ADDR};
pub(crate) use rma::EAGER_RTW;
pub use rma::{AtomicKind, Rta, Rtr, Rtw, WriteTransfer};
pub(crate) use rma_iovs::RmaIovArray;
pub use rma_iovs::RmaIovs;
pub use rtm::{Rtm, Runt, Transfer};

/// The protocol version in every packet.
pub const VERSION: u8 = 4;

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The packet ends inside its header.
    #[error("the packet ends inside its header")]
    Short,
    /// The packet is of another protocol version.
    #[error("the packet is of protocol version {0}, not 4")]
    Version(u8),
    /// The packet type is unknown or retired.
    #[error("packet type {0} is unknown")]
    Type(u8),
    /// A count or size is out of range.
    #[error("the packet's {0} is out of range")]
    Field(&'static str),
}

/// How a packet says who sent it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    /// The raw address. Only REQ packets can carry it, and other packets carry its connid.
    pub raw_addr: Option<Addr>,
    /// The connid alone.
    pub connid: Option<u32>,
}

impl Sender {
    /// Returns the connid, from whichever header has it.
    #[inline]
    pub fn any_connid(&self) -> Option<u32> {
        self.connid.or(self.raw_addr.map(|addr| addr.connid))
    }
}

/// The type of a packet, with its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body {
    /// Clear to send: grants bytes of a long transfer.
    Cts(Cts),
    /// Granted bytes.
    CtsData(CtsData),
    /// The first bytes of an emulated read.
    ReadRsp(ReadRsp),
    /// End of read: the receiver has read a long-read transfer.
    Eor(Ids),
    /// The old values of a fetching atomic.
    AtomRsp(AtomRsp),
    /// The features and requests of an endpoint.
    Handshake(Handshake),
    /// The payload is in its destination.
    Receipt(Receipt),
    /// The receiver cannot read a long-read transfer, and asks for it in packets.
    ReadNack(Ids),
    /// The receiver has read a buffer, and asks whether that still held the message.
    Fetched(Ids),
    /// The answer to FETCHED: the buffer still held the message.
    Confirm(Ids),
    /// An operation has failed. Only for peers with [`Features::PEER_ERROR`].
    PeerError(PeerError),
    /// Asks the recipient to keep payloads until they are matched, or releases it. Only for peers with [`Features::THROTTLE`].
    Throttle(Throttle),
    /// A peer on this host has read or written memory by itself.
    Accessed(Accessed),
    /// Asks a sender on this host to copy part of its message by itself.
    Push(Push),
    /// The answer to PUSH.
    Pushed(Pushed),
    /// Request to message.
    Rtm(Rtm),
    /// Request to write.
    Rtw(Rtw),
    /// Request to read.
    Rtr(Rtr),
    /// Request to do an atomic.
    Rta(Rta),
}

/// All of a packet but the application's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The packet type and its fields.
    pub body: Body,
    /// The headers that identify the sender.
    pub sender: Sender,
}

impl Header {
    /// Takes a header off the front of `packet`.
    ///
    /// # Errors
    /// [`Malformed`] says why the bytes are not a packet of protocol v4.
    pub fn parse(packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        fn wrap<T>(body: impl FnOnce(T) -> Body) -> impl FnOnce((T, Sender)) -> Header {
            |(parsed, sender)| Header { body: body(parsed), sender }
        }
        let base = Base::parse(packet)?;
        match base.kind {
            Cts::KIND => Cts::parse(base, packet).map(wrap(Body::Cts)),
            CtsData::KIND => CtsData::parse(base, packet).map(wrap(Body::CtsData)),
            ReadRsp::KIND => ReadRsp::parse(base, packet).map(wrap(Body::ReadRsp)),
            Ids::EOR => Ids::parse(base, packet).map(wrap(Body::Eor)),
            AtomRsp::KIND => AtomRsp::parse(base, packet).map(wrap(Body::AtomRsp)),
            Handshake::KIND => Handshake::parse(base, packet).map(wrap(Body::Handshake)),
            Receipt::KIND => Receipt::parse(base, packet).map(wrap(Body::Receipt)),
            Ids::READ_NACK => Ids::parse(base, packet).map(wrap(Body::ReadNack)),
            Ids::FETCHED => Ids::parse(base, packet).map(wrap(Body::Fetched)),
            Ids::CONFIRM => Ids::parse(base, packet).map(wrap(Body::Confirm)),
            PeerError::KIND => PeerError::parse(base, packet).map(wrap(Body::PeerError)),
            Throttle::KIND => Throttle::parse(base, packet).map(wrap(Body::Throttle)),
            Accessed::KIND => Accessed::parse(base, packet).map(wrap(Body::Accessed)),
            Push::KIND => Push::parse(base, packet).map(wrap(Body::Push)),
            Pushed::KIND => Pushed::parse(base, packet).map(wrap(Body::Pushed)),
            kind if Rtw::has_kind(kind) => Rtw::parse(base, packet).map(wrap(Body::Rtw)),
            kind if Rtr::has_kind(kind) => Rtr::parse(base, packet).map(wrap(Body::Rtr)),
            kind if Rta::has_kind(kind) => Rta::parse(base, packet).map(wrap(Body::Rta)),
            _ => Rtm::parse(base, packet).map(wrap(Body::Rtm)),
        }
    }

    /// Returns how many bytes [`write`](Self::write) writes.
    pub fn size(&self) -> usize {
        self.body.size(&self.sender)
    }

    /// Writes the header, with zeros for padding.
    pub fn write(&self, packet: &mut Writer<'_>) {
        self.body.emit(&self.sender, packet);
    }
}

impl Body {
    /// Returns the packet's place in the order of its sender's messages and atomics, if it has one.
    #[inline]
    pub(crate) fn msg_id(&self) -> Option<u32> {
        match *self {
            Self::Rtm(Rtm { msg_id, .. }) | Self::Rta(Rta { msg_id, .. }) => Some(msg_id),
            Self::PeerError(PeerError { op_id, ref_kind, .. }) => {
                [PeerError::MESSAGE, PeerError::SKIP].contains(&ref_kind).then_some(op_id)
            }
            _ => None,
        }
    }
}

impl Emit for Body {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        match self {
            Self::Cts(body) => body.emit(sender, out),
            Self::CtsData(body) => body.emit(sender, out),
            Self::ReadRsp(body) => body.emit(sender, out),
            Self::Eor(ids) => ids.emit(Ids::EOR, sender, out),
            Self::AtomRsp(body) => body.emit(sender, out),
            Self::Handshake(body) => body.emit(sender, out),
            Self::Receipt(body) => body.emit(sender, out),
            Self::ReadNack(ids) => ids.emit(Ids::READ_NACK, sender, out),
            Self::Fetched(ids) => ids.emit(Ids::FETCHED, sender, out),
            Self::Confirm(ids) => ids.emit(Ids::CONFIRM, sender, out),
            Self::PeerError(body) => body.emit(sender, out),
            Self::Throttle(body) => body.emit(sender, out),
            Self::Accessed(body) => body.emit(sender, out),
            Self::Push(body) => body.emit(sender, out),
            Self::Pushed(body) => body.emit(sender, out),
            Self::Rtm(body) => body.emit(sender, out),
            Self::Rtw(body) => body.emit(sender, out),
            Self::Rtr(body) => body.emit(sender, out),
            Self::Rta(body) => body.emit(sender, out),
        }
    }
}
