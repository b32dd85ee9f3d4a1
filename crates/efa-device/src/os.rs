//! Everything that knows the operating system, with one interface for all of them.
//!
//! `linux`, `macos` and `windows` each supply the same names. The first two share `unix`, and the
//! last two share `plain`. `docs/devices.md` says how they differ.

#[allow(unsafe_code)]
mod cuda;
#[allow(unsafe_code)]
mod gpu;
mod host;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
mod macos;
mod message;
mod notifier;
mod owner;
#[cfg(not(target_os = "linux"))]
mod plain;
#[cfg(feature = "tokio")]
#[allow(unsafe_code)]
mod readiness;
#[allow(unsafe_code)]
mod shared;
#[cfg(test)]
mod tests;
mod ticker;
#[cfg(unix)]
mod unix;
mod wait_set;
#[cfg(windows)]
#[allow(unsafe_code)]
mod windows;

cfg_select! {
    target_os = "linux" => { use self::{linux as system, linux as extras}; }
    target_os = "macos" => { use self::{macos as system, plain as extras}; }
    windows => { use self::{windows as system, plain as extras}; }
    _ => { compile_error!("efa-device builds for Linux, macOS and Windows"); }
}

pub(crate) use extras::{
    Copier, HAS_PEER_MEMORY, HAS_SPARSE_MEMORY, Process, handle_number, is_near_descriptor_limit,
    user_secret,
};
pub use extras::{Cursor, HAS_PRELOAD, Watch, Watched, exec, link_privately, lockable_bytes};
pub(crate) use extras::{Pulse, Thread, take_datagram_error, tune_datagrams};
pub use extras::{check_mapped, trim_heap};
pub use gpu::{Dmabuf, Gpu};
pub use host::{now, pci_adapters, random, sysfs_root};
#[cfg(all(feature = "verbs", target_os = "linux"))]
pub(crate) use linux::pin::Pin;
pub use message::Message;
pub use notifier::Notifier;
pub use owner::Owner;
#[cfg(feature = "tokio")]
pub use readiness::Readiness;
pub use shared::{Shareable, Shared};
pub(crate) use system::wait_datagram;
pub use system::{
    Handle, Link, Listener, Poller, WaitHandle, descriptor_limit, host_id, is_descriptor_limit,
    max_descriptors, wait_any,
};
pub use ticker::Ticker;
pub use wait_set::WaitSet;
