//! The direct data path beside the real libefa, on an emulated adapter, whose rings and doorbells
//! can be read back. `cargo xtask fabtest rings` runs these.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod completions;
mod doorbells;
mod rig;
mod wqes;
