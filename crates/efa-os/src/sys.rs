//! The implementation for each operating system.
//!
//! `native` has what every system implements in its own way. `extras` has what only Linux
//! implements fully: macOS and Windows take it from `fallback`. The Linux implementation
//! documents the interface, and the others say only how they differ.

#![cfg_attr(not(target_os = "linux"), allow(missing_docs, clippy::missing_errors_doc))]

#[cfg(not(target_os = "linux"))]
pub(crate) mod fallback;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
pub(crate) mod macos;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
#[allow(unsafe_code)]
pub(crate) mod windows;

cfg_select! {
    target_os = "linux" => { pub(crate) use self::{linux as native, linux as extras}; }
    target_os = "macos" => { pub(crate) use self::{macos as native, fallback as extras}; }
    windows => { pub(crate) use self::{windows as native, fallback as extras}; }
    _ => { compile_error!("efa-os builds for Linux, macOS and Windows"); }
}
