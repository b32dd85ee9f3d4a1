//! The `efa` binary, as people run it.

mod decode;
mod doctor;
#[cfg(target_os = "linux")]
mod launch;
mod perf;
#[cfg(target_os = "linux")]
mod processes;
mod rig;
mod usage;
