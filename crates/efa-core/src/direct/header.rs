//! The header that carries a message's immediate data on a device that cannot send immediates.

use efa_device::{Caps, Reader, Writer};

/// No protocol v4 packet starts like this: its second byte is 4.
const VERSION: u16 = 0x01d1;
/// The header is the version (2 bytes), a flag for data (2) and the data (4).
const LEN: usize = 8;

pub(super) fn len(caps: &Caps) -> usize {
    if caps.send_immediate { 0 } else { LEN }
}

#[inline]
pub(super) fn write(to: &mut Writer<'_>, data: Option<u32>) {
    to.put(VERSION.to_le_bytes());
    to.put(u16::from(data.is_some()).to_le_bytes());
    to.put(data.unwrap_or(0).to_le_bytes());
}

/// Consumes the header and returns its data, if any. `None` if the header is missing.
#[inline]
pub(super) fn read(packet: &mut Reader<'_>) -> Option<Option<u32>> {
    let (version, has_data, data) = (packet.u16()?, packet.u16()?, packet.u32()?);
    (version == VERSION).then_some((has_data != 0).then_some(data))
}
