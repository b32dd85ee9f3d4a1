//! What each datagram begins with. Integers are little-endian.

use crate::{Reader, Writer};

/// The first byte: 0xe0 and the version.
const VERSION: u8 = 0xe1;
/// No honest counter gets here, and below it no sum overflows.
const MAX_COUNT: u64 = 1 << 62;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// An [`Ack`] follows.
        const ACK = 1;
        /// Answer at once. The rest of the datagram is padding.
        const PING = 2;
        /// More is about to follow, so the answer may wait for it.
        const MORE = 4;
        /// The sender has closed, or has found the receiver's stream malformed.
        const CLOSE = 8;
        /// With `CLOSE`: it is itself an answer, and gets none.
        const LAST = 16;
        /// The sender has given up all bytes before these, which begin a packet.
        const SKIP = 32;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    /// Without `ACK`, which `ack` stands for.
    pub(super) flags: Flags,
    /// How many bytes follow the header. Offload joins datagrams, and with this a plain read can
    /// take them apart, which costs much less than asking the kernel.
    pub(super) len: u16,
    /// The two connids.
    pub(super) to: u32,
    pub(super) from: u32,
    /// How often the receiver has refused a packet of this stream.
    pub(super) epoch: u32,
    /// Counts the datagrams that want an answer, from 1. Bytes that are sent again get a new one.
    pub(super) serial: u64,
    /// Where in the stream the bytes belong.
    pub(super) offset: u64,
    pub(super) ack: Option<Ack>,
}

/// What has arrived of the opposite stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ack {
    /// If it has grown, the packet at `offset` was refused, and all that followed it dropped.
    pub(super) epoch: u32,
    /// How many nanoseconds ago `serial` arrived.
    pub(super) delay: u32,
    /// Every byte before this one.
    pub(super) offset: u64,
    /// The highest serial.
    pub(super) serial: u64,
    /// Bit `n` stands for `serial - n`.
    pub(super) seen: u128,
}

impl Header {
    pub(super) const MAX_LEN: usize = 72;

    pub(super) fn size(has_ack: bool) -> usize {
        if has_ack { Self::MAX_LEN } else { 32 }
    }

    pub(super) fn emit(&self, to: &mut Vec<u8>) {
        let mut bytes = [0; Self::MAX_LEN];
        let mut out = Writer::from(&mut bytes[..]);
        let flags = if self.ack.is_some() { self.flags | Flags::ACK } else { self.flags };
        out.put([VERSION, flags.bits()]);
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

    /// Takes the first datagram from `datagrams`: its header, and what follows that.
    pub(super) fn parse<'a>(datagrams: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut bytes = Reader::from(*datagrams);
        let [version, flags] = bytes.u16()?.to_le_bytes();
        let flags = Flags::from_bits(flags).filter(|_| version == VERSION)?;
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

    /// Whether it says that the datagram with `serial` has arrived.
    pub(super) fn covers(&self, serial: u64) -> bool {
        self.serial.checked_sub(serial).is_some_and(|age| age < 128 && self.seen >> age & 1 == 1)
    }
}

fn count(bytes: &mut Reader<'_>) -> Option<u64> {
    bytes.u64().filter(|&count| count < MAX_COUNT)
}

#[test]
fn the_layout_is_fixed() {
    let ack = Ack { epoch: 6, delay: 7, offset: 8, serial: 9, seen: 10 | 11 << 64 };
    let (flags, ack) = (Flags::MORE, Some(ack));
    let header = Header { flags, len: 1, to: 1, from: 2, epoch: 3, serial: 4, offset: 5, ack };
    let words = [0x0001_05e1_u32, 1, 2, 3, 4, 0, 5, 0, 6, 7, 8, 0, 9, 0, 10, 0, 11, 0];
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
