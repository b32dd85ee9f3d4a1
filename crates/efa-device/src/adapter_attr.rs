//! What only hardware has to say about itself.

use std::fmt;

use crate::{Gid, ParseError};

/// An adapter's identity and limits. The limits are for all processes together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdapterAttr {
    /// Its address.
    pub gid: Gid,
    /// The PCI vendor. The device id is [`Caps::version`](crate::Caps::version).
    pub vendor_id: u32,
    /// The revision of the hardware.
    pub hardware_version: u32,
    /// The version of the firmware.
    pub firmware: String,
    /// Where it is, if the kernel has it on the PCI bus.
    pub pci: Option<PciAddr>,
    /// Whether its port is active.
    pub is_link_up: bool,
    /// In bits per second, or 0 if unknown.
    pub link_speed: u64,
    /// How many queue pairs it has.
    pub max_qp: usize,
    /// How many completion queues.
    pub max_cq: usize,
    /// How many registrations.
    pub max_mr: usize,
    /// How many address handles, each of which reaches one other adapter.
    pub max_ah: usize,
    /// How many requests a queue pair may have outstanding.
    pub max_tx_depth: usize,
    /// How many receives a queue pair may have posted.
    pub max_rx_depth: usize,
    /// The longest packet that travels inside its request.
    pub inline_size: usize,
}

/// A place on the PCI bus. It prints as `lspci -D` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddr {
    /// The segment.
    pub domain: u16,
    /// The bus in it.
    pub bus: u8,
    /// The device on that.
    pub device: u8,
    /// The device's function.
    pub function: u8,
}

impl PciAddr {
    fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (device, function) = rest.split_once('.')?;
        let [bus, device, function] =
            [bus, device, function].map(|n| u8::from_str_radix(n, 16).ok());
        let domain = u16::from_str_radix(domain, 16).ok()?;
        Some(Self { domain, bus: bus?, device: device?, function: function? })
    }
}

impl std::str::FromStr for PciAddr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text.trim()).ok_or_else(|| {
            ParseError(format!("{text:?} is not a PCI address, which looks like 0000:10:1c.0"))
        })
    }
}

impl fmt::Display for PciAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_in_hexadecimal() {
        let addr = PciAddr::parse("0001:a0:1b.7").unwrap();
        assert_eq!(addr, PciAddr { domain: 1, bus: 0xa0, device: 0x1b, function: 7 });
        assert_eq!(addr.to_string(), "0001:a0:1b.7");
        assert_eq!(PciAddr::parse("virtio0"), None);
    }
}
