//! Linux: epoll for waits, abstract Unix sockets for links, and sealed memfds for shared memory.

#[allow(unsafe_code)]
mod datagram;
mod event;
#[allow(unsafe_code)]
mod exit_pipe;
mod exit_watch;
#[allow(unsafe_code)]
mod fork;
#[allow(unsafe_code)]
pub(crate) mod fork_guard;
#[allow(unsafe_code)]
mod hooks;
mod host;
mod launch;
mod link;
mod listener;
#[allow(unsafe_code)]
mod mappable_pages;
mod maps;
#[allow(unsafe_code)]
mod memory;
#[allow(unsafe_code)]
mod memory_file;
mod memory_monitor;
mod peer_mapping;
mod pid_fd;
mod poller;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod restartable;
#[allow(unsafe_code)]
mod thread;
mod timer;
#[allow(unsafe_code)]
mod uffd_monitor;
mod unmap_log;
#[allow(unsafe_code)]
mod userfault;
mod wake_socket;

pub use datagram::{take_datagram_error, tune_datagrams};
pub(crate) use event::Event;
pub use exit_pipe::ExitPipe;
pub use exit_watch::ExitWatch;
pub use host::{coarse_now, host_id, user_secret};
pub use launch::{HAS_PRELOAD, exec, link_privately};
pub use link::{Link, is_near_descriptor_limit};
pub use listener::Listener;
pub use mappable_pages::MappablePages;
pub use memory::{check_mapped, lockable_bytes, numa_node, trim_heap};
pub use memory_file::MemoryFile;
pub use memory_monitor::{Cursor, MemoryMonitor, MonitoredRange};
pub use peer_mapping::PeerMapping;
pub use pid_fd::PidFd;
pub use poller::Poller;
pub use process::{HAS_PEER_MEMORY, Process, ProcessId, handle_number};
pub use restartable::Restartable;
pub use thread::Thread;
pub(crate) use timer::Timer;
pub use wake_socket::WakeSocket;

pub(crate) use super::unix::mapping::{Mapping, shared_memory};
pub use super::unix::{
    Handle, WaitHandle, descriptor_limit, is_descriptor_limit, max_descriptors, wait_any,
    wait_datagram,
};

/// Whether shared memory that is never touched costs only address space.
pub const HAS_SPARSE_MEMORY: bool = true;
