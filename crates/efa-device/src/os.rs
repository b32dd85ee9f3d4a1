//! Everything that knows the operating system.

mod host;
mod link;
mod listener;
mod poller;
#[allow(unsafe_code)]
mod shared;

pub use host::{
    descriptor_limit, host_id, is_descriptor_limit, now, pci_adapters, random, sysfs_root,
};
pub use link::{Link, Message};
pub use listener::Listener;
pub use poller::{Poller, WaitHandle, wait_any};
pub use shared::{Handle, Shareable, Shared};
