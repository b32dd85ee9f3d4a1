//! The header that carries a message's immediate data on a device that cannot send immediates.

use efa_device::{Caps, Reader, Writer};

/// Unlike the start of any packet of protocol v4, whose second byte is 4.
const VERSION: u16 = 0x01d1;
/// The version, whether there is data, and the data.
const LEN: usize = 8;

pub(super) fn len(caps: &Caps) -> usize {
    if caps.send_immediate { 0 } else { LEN }
}

#[inline(always)]
pub(super) fn write(to: &mut Writer<'_>, data: Option<u32>) {
    to.put(VERSION.to_le_bytes());
    to.put(u16::from(data.is_some()).to_le_bytes());
    to.put(data.unwrap_or(0).to_le_bytes());
}

/// The data, if any. `None` if the packet is not a direct endpoint's.
#[inline(always)]
pub(super) fn read(packet: &mut Reader<'_>) -> Option<Option<u32>> {
    let (version, has_data, data) = (packet.u16()?, packet.u16()?, packet.u32()?);
    (version == VERSION).then_some((has_data != 0).then_some(data))
}
