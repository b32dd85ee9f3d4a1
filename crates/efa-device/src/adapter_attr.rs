//! The attributes that only hardware has.

use std::fmt;

use crate::{Gid, ParseError};

/// An adapter's identity and limits. The limits are for all processes together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdapterAttr {
    /// The adapter's address.
    pub gid: Gid,
    /// The PCI vendor. The device id is [`Caps::version`](crate::Caps::version).
    pub vendor_id: u32,
    /// The revision of the hardware.
    pub hardware_version: u32,
    /// The version of the kernel's verbs ABI, if sysfs has it.
    pub verbs_abi: Option<u32>,
    /// The version of the firmware.
    pub firmware: String,
    /// The PCI address, if the kernel has the adapter on that bus.
    pub pci: Option<PciAddr>,
    /// Whether the port is active.
    pub is_link_up: bool,
    /// The link's speed in bits per second, or 0 if unknown.
    pub link_speed: u64,
    /// The most queue pairs.
    pub max_qp: usize,
    /// The most completion queues.
    pub max_cq: usize,
    /// The most memory regions.
    pub max_mr: usize,
    /// The most address handles, each of which reaches one other adapter.
    pub max_ah: usize,
    /// The most hardware counters: 0 if the adapter, its driver or rdma-core has none.
    pub max_cntr: usize,
    /// The value after which a hardware counter wraps to 0.
    pub max_cntr_value: u64,
    /// How many requests a queue pair may have outstanding.
    pub max_tx_depth: usize,
    /// How many receives a queue pair may have posted.
    pub max_rx_depth: usize,
    /// The longest packet that is copied into its WQE.
    pub inline_size: usize,
    /// The longest packet or write that is copied into a WQE of 128 bytes, or 0 without those.
    pub wide_inline_size: usize,
    /// How many requests a queue pair with such WQEs may have outstanding.
    pub max_wide_tx_depth: usize,
    /// Why requests must go through libibverbs, if the rings cannot be used directly.
    pub why_not_direct: Option<&'static str>,
}

/// A PCI address. It prints as `lspci -D` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddr {
    /// The PCI domain, or segment.
    pub domain: u16,
    /// The bus number.
    pub bus: u8,
    /// The device number.
    pub device: u8,
    /// The function number.
    pub function: u8,
}

impl std::str::FromStr for PciAddr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (domain, rest) = text.trim().split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let hex = |text| u8::from_str_radix(text, 16).ok();
            let domain = u16::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: hex(bus)?, device: hex(device)?, function: hex(function)? })
        };
        parse().ok_or_else(|| {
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
        let addr: PciAddr = "0001:a0:1b.7".parse().unwrap();
        assert_eq!(addr, PciAddr { domain: 1, bus: 0xa0, device: 0x1b, function: 7 });
        assert_eq!(addr.to_string(), "0001:a0:1b.7");
        assert!("virtio0".parse::<PciAddr>().is_err());
    }
}
