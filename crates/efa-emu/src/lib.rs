//! What the EFA emulator shares with the programs around it: its [`Options`], and the [`capture`]
//! files that it writes. The emulator itself is `efa-emu-verbs`, which stands in for libibverbs.

#![forbid(unsafe_code)]

pub mod capture;
mod options;

pub use options::{OptionError, Options, Profile};
