//! Everything that knows the operating system.

mod bell;
#[allow(unsafe_code)]
mod datagram;
#[allow(unsafe_code)]
mod fork;
mod host;
mod link;
mod listener;
#[allow(unsafe_code)]
mod monitor;
mod poller;
#[allow(unsafe_code)]
mod shared;
#[allow(unsafe_code)]
mod thread;
mod unmap_log;
#[allow(unsafe_code)]
mod userfault;
mod watch;

pub use bell::Bell;
pub(crate) use datagram::{decline_datagram_details, socket_handle, take_datagram_error};
pub use fork::Owner;
#[cfg(feature = "verbs")]
pub(crate) use fork::on_fork;
mod wait_set;

pub use host::{
    descriptor_limit, host_id, is_descriptor_limit, lockable_bytes, now, pci_adapters, random,
    sysfs_root,
};
pub use link::{Link, Message};
pub use listener::Listener;
pub use poller::{Poller, WaitHandle, wait_any};
pub use shared::{Handle, Shareable, Shared};
pub(crate) use thread::Thread;
pub use wait_set::WaitSet;
pub use watch::{Cursor, Watch, Watched};
