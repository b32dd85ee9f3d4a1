//! Reading and writing fields, and the four bytes that every packet starts with.

use efa_device::{Reader, Writer};

use super::{Malformed, Sender, VERSION};

pub(super) type Parsed<T> = Result<(T, Sender), Malformed>;

/// The flag, valid on every type, that says the packet has its sender's connid.
pub(super) const HAS_CONNID: u16 = 0x8000;

/// `bit` if `set`.
#[inline(always)]
pub(super) const fn flag(bit: u16, set: bool) -> u16 {
    if set { bit } else { 0 }
}

/// The base header (section 1.3).
#[derive(Clone, Copy, Debug)]
pub(super) struct Base {
    pub(super) kind: u8,
    pub(super) flags: u16,
}

impl Base {
    #[inline(always)]
    pub(super) fn parse(packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        let word = packet.word()?;
        match (word >> 8) as u8 {
            VERSION => Ok(Self { kind: word as u8, flags: (word >> 16) as u16 }),
            version => Err(Malformed::Version(version)),
        }
    }

    #[inline(always)]
    pub(super) fn emit(self, out: &mut impl Out) {
        out.word(self.to_word());
    }

    #[inline(always)]
    pub(super) const fn to_word(self) -> u32 {
        self.kind as u32 | (VERSION as u32) << 8 | (self.flags as u32) << 16
    }

    #[inline(always)]
    pub(super) fn has(self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// Takes fields, or says that the packet is too short.
pub(super) trait In {
    fn word(&mut self) -> Result<u32, Malformed>;
    fn long(&mut self) -> Result<u64, Malformed>;

    /// A word and the padding after it.
    #[inline(always)]
    fn padded_word(&mut self) -> Result<u32, Malformed> {
        self.long().map(|long| long as u32)
    }
}

impl In for Reader<'_> {
    #[inline(always)]
    fn word(&mut self) -> Result<u32, Malformed> {
        self.u32().ok_or(Malformed::Short)
    }

    #[inline(always)]
    fn long(&mut self) -> Result<u64, Malformed> {
        self.u64().ok_or(Malformed::Short)
    }
}

/// Where fields go.
pub(crate) trait Out {
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]);

    #[inline(always)]
    fn word(&mut self, word: u32) {
        self.bytes(word.to_le_bytes());
    }

    #[inline(always)]
    fn long(&mut self, long: u64) {
        self.bytes(long.to_le_bytes());
    }

    #[inline(always)]
    fn padded_word(&mut self, word: u32) {
        self.long(word.into());
    }
}

impl Out for Writer<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.put(bytes);
    }
}

pub(super) struct Count(pub(super) usize);

impl Out for Count {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self, _: [u8; N]) {
        self.0 += N;
    }
}

/// A header that can be written.
pub(crate) trait Emit {
    fn emit(&self, sender: &Sender, out: &mut impl Out);
}
