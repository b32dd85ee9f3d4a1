//! The header of each datagram. Integers are little-endian.

use crate::{Reader, Writer};

/// The version of the protocol. Version 2 added [`Flags::SKIP`], and 3 [`Flags::IMMEDIATE`].
pub(super) const VERSION: u8 = 3;
/// The high four bits of the first byte. The low four are the version.
const MAGIC: u8 = 0xe0;
/// No real counter reaches this value, and below it no sum overflows.
const MAX_COUNT: u64 = 1 << 62;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// An [`Ack`] follows.
        const ACK = 1;
        /// Acknowledge immediately. The rest of the datagram is padding.
        const PING = 2;
        /// More datagrams follow, so the acknowledgement may be delayed.
        const MORE = 4;
        /// The sender has closed, or has found the receiver's stream malformed.
        const CLOSE = 8;
        /// With `CLOSE`: this datagram answers a `CLOSE`, and gets no answer itself.
        const LAST = 16;
        /// The sender has abandoned all earlier bytes. This datagram begins a packet.
        const SKIP = 32;
        /// Acknowledge immediately, even if more datagrams follow.
        const IMMEDIATE = 64;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// The flags other than `ACK`, which is set if `ack` is present.
    pub(super) flags: Flags,
    /// How many bytes follow the header. GRO joins datagrams, and this lets a plain read split them
    /// again, which costs much less than asking the kernel for the segment size.
    pub(super) len: u16,
    /// The connids of the receiver and the sender.
    pub(super) to: u32,
    pub(super) from: u32,
    /// How many RNR NAKs this stream has had.
    pub(super) epoch: u32,
    /// Numbers the datagrams that need an acknowledgement, from 1. A retransmission gets a new one.
    pub(super) serial: u64,
    /// The stream offset of the payload.
    pub(super) offset: u64,
    pub(super) ack: Option<Ack>,
}

/// The acknowledgement of the stream in the other direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ack {
    /// An increase is an RNR NAK: the packet at `offset` and all later ones were dropped.
    pub(super) epoch: u32,
    /// How many nanoseconds ago `serial` arrived.
    pub(super) delay: u32,
    /// Every byte before this offset has arrived.
    pub(super) offset: u64,
    /// The highest serial that has arrived.
    pub(super) serial: u64,
    /// Bit `n` is set if `serial - n` has arrived.
    pub(super) seen: u128,
}

impl Header {
    pub(super) const MAX_LEN: usize = 72;

    pub(super) fn size(has_ack: bool) -> usize {
        if has_ack { Self::MAX_LEN } else { 32 }
    }

    #[inline]
    pub(super) fn emit(&self, to: &mut Vec<u8>) {
        let mut bytes = [0; Self::MAX_LEN];
        let mut out = Writer::from(&mut bytes[..]);
        let flags = if self.ack.is_some() { self.flags | Flags::ACK } else { self.flags };
        out.put([MAGIC | VERSION, flags.bits()]);
        out.put(self.len.to_le_bytes());
        [self.to, self.from, self.epoch].into_iter().for_each(|n| out.put(n.to_le_bytes()));
        [self.serial, self.offset].into_iter().for_each(|n| out.put(n.to_le_bytes()));
        if let Some(ack) = &self.ack {
            [ack.epoch, ack.delay].into_iter().for_each(|n| out.put(n.to_le_bytes()));
            [ack.offset, ack.serial].into_iter().for_each(|n| out.put(n.to_le_bytes()));
            out.put(ack.seen.to_le_bytes());
        }
        to.extend_from_slice(&bytes[..Self::size(self.ack.is_some())]);
    }

    /// Takes the first datagram from `datagrams`, and returns its header and payload.
    #[inline]
    pub(super) fn parse<'a>(datagrams: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut bytes = Reader::from(*datagrams);
        let [version, flags] = bytes.u16()?.to_le_bytes();
        let flags = Flags::from_bits(flags).filter(|_| version == MAGIC | VERSION)?;
        let header = Self {
            flags: flags - Flags::ACK,
            len: bytes.u16()?,
            to: bytes.u32()?,
            from: bytes.u32()?,
            epoch: bytes.u32()?,
            serial: count(&mut bytes)?,
            offset: count(&mut bytes)?,
            ack: if flags.contains(Flags::ACK) { Some(Ack::parse(&mut bytes)?) } else { None },
        };
        *datagrams = &datagrams[datagrams.len() - bytes.len()..];
        Some((header, datagrams.split_off(..header.len.into())?))
    }
}

/// Returns the version of a datagram for `connid`, if it is not ours. Every version keeps the
/// first byte and the receiver's connid in the same place.
pub(super) fn other_version(datagram: &[u8], connid: u32) -> Option<u8> {
    let &[first, _, _, _, to @ ..] = datagram.first_chunk::<8>()?;
    Some(first ^ MAGIC).filter(|&it| it < 16 && it != VERSION && to == connid.to_le_bytes())
}

impl Ack {
    fn parse(bytes: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            epoch: bytes.u32()?,
            delay: bytes.u32()?,
            offset: count(bytes)?,
            serial: count(bytes)?,
            seen: u128::from(bytes.u64()?) | u128::from(bytes.u64()?) << 64,
        })
    }

    /// Whether the datagram with `serial` is acknowledged.
    pub(super) fn covers(&self, serial: u64) -> bool {
        self.serial.checked_sub(serial).is_some_and(|age| age < 128 && self.seen >> age & 1 == 1)
    }
}

#[inline]
fn count(bytes: &mut Reader<'_>) -> Option<u64> {
    bytes.u64().filter(|&count| count < MAX_COUNT)
}

#[test]
fn the_layout_is_fixed() {
    let ack = Ack { epoch: 6, delay: 7, offset: 8, serial: 9, seen: 10 | 11 << 64 };
    let (flags, ack) = (Flags::MORE, Some(ack));
    let header = Header { flags, len: 1, to: 1, from: 2, epoch: 3, serial: 4, offset: 5, ack };
    let words = [0x0001_05e3_u32, 1, 2, 3, 4, 0, 5, 0, 6, 7, 8, 0, 9, 0, 10, 0, 11, 0];
    let mut bytes = Vec::new();
    header.emit(&mut bytes);
    assert_eq!(bytes, words.map(u32::to_le_bytes).concat());
    bytes.extend([12, 13]);
    assert!((0..=Header::MAX_LEN).all(|len| Header::parse(&mut &bytes[..len]).is_none()));
    let mut rest = &bytes[..];
    assert_eq!((Header::parse(&mut rest), rest), (Some((header, &[12][..])), &[13][..]));
    bytes[0] += 1;
    assert_eq!(Header::parse(&mut &bytes[..]), None, "another version");
}
