//! What the EFA emulator shares with the programs around it: its [`Options`], and the [`capture`]
//! files that it writes. The emulator itself is `efa-emu-verbs`, which stands in for libibverbs.

#![forbid(unsafe_code)]

pub mod capture;
mod options;
mod profile;

pub use options::{OptionError, Options, Ptracer};
pub use profile::{AdapterSpec, Profile};

/// The files of `lib/efa-emu` that a program preloads: the emulator, and the names it goes by.
pub const LIBRARIES: [&str; 3] = ["libefa-emu.so", "libibverbs.so.1", "libefa.so.1"];

/// The directory of `lib/efa-emu` that stands in for `/sys`.
pub const SYSFS: &str = "sys";

/// What libibverbs and sysfs call an adapter.
pub fn adapter_name(adapter: u8) -> String {
    format!("efa_{adapter}")
}
