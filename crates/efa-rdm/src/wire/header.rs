//! What packets share: the base header (section 1.3), and the optional headers of REQ packets
//! (section 3.1).

use efa_device::{Addr, Reader, Writer};

use super::{Malformed, Sender, VERSION};

pub(crate) type Parsed<T> = Result<(T, Sender), Malformed>;

/// The flag, valid on every type, that says the packet has its sender's connid.
pub(super) const HAS_CONNID: u16 = 0x8000;

/// Returns `bit` if `set`, and otherwise 0.
#[inline]
pub(super) const fn flag(bit: u16, set: bool) -> u16 {
    if set { bit } else { 0 }
}

/// The base header (section 1.3).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Base {
    pub(crate) kind: u8,
    pub(super) flags: u16,
}

impl Base {
    #[inline]
    pub(crate) fn parse(packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        let word = packet.get_u32()?;
        match (word >> 8) as u8 {
            VERSION => Ok(Self { kind: word as u8, flags: (word >> 16) as u16 }),
            version => Err(Malformed::Version(version)),
        }
    }

    #[inline]
    pub(super) fn emit(self, out: &mut impl Out) {
        out.put_u32(self.to_u32());
    }

    #[inline]
    pub(crate) const fn to_u32(self) -> u32 {
        self.kind as u32 | (VERSION as u32) << 8 | (self.flags as u32) << 16
    }

    #[inline]
    pub(crate) fn has(self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

/// Reads little-endian fields, and fails if the packet is too short.
pub(super) trait In {
    fn get_u32(&mut self) -> Result<u32, Malformed>;
    fn get_u64(&mut self) -> Result<u64, Malformed>;

    /// Reads a `u32` and the four bytes of padding after it.
    #[inline]
    fn get_padded_u32(&mut self) -> Result<u32, Malformed> {
        self.get_u64().map(|value| value as u32)
    }
}

impl In for Reader<'_> {
    #[inline]
    fn get_u32(&mut self) -> Result<u32, Malformed> {
        self.u32().ok_or(Malformed::Short)
    }

    #[inline]
    fn get_u64(&mut self) -> Result<u64, Malformed> {
        self.u64().ok_or(Malformed::Short)
    }
}

/// Takes little-endian fields: a packet buffer, or a count of their bytes.
pub(crate) trait Out {
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]);

    #[inline]
    fn put_u32(&mut self, word: u32) {
        self.bytes(word.to_le_bytes());
    }

    #[inline]
    fn put_u64(&mut self, value: u64) {
        self.bytes(value.to_le_bytes());
    }

    #[inline]
    fn put_padded_u32(&mut self, word: u32) {
        self.put_u64(word.into());
    }
}

impl Out for Writer<'_> {
    #[inline]
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.put(bytes);
    }
}

struct Count(usize);

impl Out for Count {
    #[inline]
    fn bytes<const N: usize>(&mut self, _: [u8; N]) {
        self.0 += N;
    }
}

/// A header that can be written.
pub(crate) trait Emit {
    fn emit(&self, sender: &Sender, out: &mut impl Out);

    /// Returns the size of the header. It counts by emitting, so a size cannot disagree with a
    /// layout, and it compiles to a few additions.
    #[inline(always)]
    fn size(&self, sender: &Sender) -> usize {
        let mut count = Count(0);
        self.emit(sender, &mut count);
        count.0
    }
}

// The flags of REQ packets (section 3.1).
pub(crate) const HAS_RAW_ADDR: u16 = 1;
pub(super) const HAS_CQ_DATA: u16 = 2;
/// An addition, on a long-read request: the transfer ends with FETCHED and CONFIRM.
pub(super) const CONFIRMS: u16 = 0x1000;
/// The address and the padding that keeps the next header aligned.
const RAW_ADDR_SIZE: u32 = Addr::LEN as u32 + 4;

/// Writes the base header of a REQ packet, with the flags of its optional headers.
#[inline]
pub(super) fn emit_req_base(
    kind: u8,
    flags: u16,
    cq_data: Option<u64>,
    sender: &Sender,
    out: &mut impl Out,
) {
    let options = flag(HAS_RAW_ADDR, sender.raw_addr.is_some())
        | flag(HAS_CQ_DATA, cq_data.is_some())
        | flag(HAS_CONNID, sender.connid.is_some());
    Base { kind, flags: flags | options }.emit(out);
}

/// Writes the optional headers of a REQ packet. The C provider's connid header has 4 bytes, where the
/// document has 8.
#[inline(always)]
pub(super) fn emit_options(cq_data: Option<u64>, sender: &Sender, out: &mut impl Out) {
    if let Some(addr) = &sender.raw_addr {
        out.put_u32(RAW_ADDR_SIZE);
        out.bytes(addr.to_bytes());
        out.put_u32(0);
    }
    if let Some(data) = cq_data {
        out.put_u64(data);
    }
    if let Some(connid) = sender.connid {
        out.put_u32(connid);
    }
}

/// Parses the optional headers of a REQ packet, and returns the CQ data.
#[inline(always)]
pub(super) fn parse_options(base: Base, packet: &mut Reader<'_>) -> Parsed<Option<u64>> {
    let raw_addr = if base.has(HAS_RAW_ADDR) {
        let size = packet.get_u32()?;
        let bytes = packet.take(size as usize).ok_or(Malformed::Short)?.array();
        Some(Addr::from_bytes(bytes.ok_or(Malformed::Field("raw address size"))?))
    } else {
        None
    };
    let cq_data = if base.has(HAS_CQ_DATA) { Some(packet.get_u64()?) } else { None };
    let connid = if base.has(HAS_CONNID) { Some(packet.get_u32()?) } else { None };
    Ok((cq_data, Sender { raw_addr, connid }))
}
