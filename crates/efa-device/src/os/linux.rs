//! Linux: epoll to wait on, abstract Unix sockets for links, and sealed memfds for shared memory.

#[allow(unsafe_code)]
mod credentials;
#[allow(unsafe_code)]
mod datagram;
mod event;
#[allow(unsafe_code)]
mod fork;
#[allow(unsafe_code)]
mod hooks;
mod host;
mod launch;
mod link;
mod listener;
#[allow(unsafe_code)]
mod mapping;
mod maps;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod monitor;
#[allow(unsafe_code)]
pub(super) mod pin;
mod poller;
#[allow(unsafe_code)]
mod process;
mod pulse;
mod secret;
#[allow(unsafe_code)]
mod thread;
mod timer;
mod unmap_log;
#[allow(unsafe_code)]
mod userfault;
mod watch;

pub(crate) use datagram::{take_datagram_error, tune_datagrams};
pub(super) use event::Event;
pub use host::{host_id, lockable_bytes};
pub use launch::{HAS_PRELOAD, exec, link_privately};
pub use link::Link;
pub(crate) use link::is_near_descriptor_limit;
pub use listener::Listener;
pub(crate) use mapping::HAS_SPARSE_MEMORY;
pub(super) use mapping::Mapping;
pub use memory::{check_mapped, trim_heap};
pub use poller::Poller;
pub(crate) use process::{Copier, HAS_PEER_MEMORY, Process, handle_number};
pub(crate) use pulse::Pulse;
pub(crate) use secret::user_secret;
pub(crate) use thread::Thread;
pub(super) use timer::Timer;
pub use watch::{Cursor, Watch, Watched};

pub(crate) use super::unix::wait_datagram;
pub use super::unix::{
    Handle, WaitHandle, descriptor_limit, is_descriptor_limit, max_descriptors, wait_any,
};
