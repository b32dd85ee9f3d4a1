//! What the EFA emulator shares with the programs around it: its [`Options`], and the [`capture`]
//! files that it writes. The emulator itself is `efa-emu-kernel` and `efa-emu-device`.

#![forbid(unsafe_code)]

pub mod capture;
mod options;
mod profile;

pub use options::{Failure, OptionError, Options, Ptracer};
pub use profile::{AdapterSpec, Profile};

/// The file of `lib/efa-emu` that a program preloads.
pub const LIBRARY: &str = "libefa-emu.so";

/// The program beside it that emulates the adapters.
pub const DEVICE: &str = "efa-emu-device";

/// What libibverbs and sysfs call an adapter.
pub fn adapter_name(adapter: u8) -> String {
    format!("efa_{adapter}")
}

/// An adapter's GID, which is `fe80::efa:HOST:HOST:ADAPTER`.
pub fn gid(host: u32, adapter: u8) -> efa_device::Gid {
    (0xfe80 << 112 | 0x0efa << 48 | u128::from(host) << 16 | u128::from(adapter)).to_be_bytes()
}

/// An adapter's GUID, in the layout by which NCCL's plug-in tells cards apart: 32 bits of a MAC
/// address, the card's PCI domain and bus, and the index of the function on the card.
pub fn node_guid(host: u32, adapter: u8) -> u64 {
    u64::from(host) << 32 | 0x0efa << 16 | u64::from(adapter) << 8
}
