//! What macOS and Windows have in common: mostly stubs for what only Linux has or needs.

mod exit_pipe;
mod exit_watch;
mod mappable_pages;
mod memory_file;
mod memory_monitor;
mod peer_mapping;
mod pid_fd;
mod process;
mod restartable;
mod thread;
mod wake_socket;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use exit_pipe::ExitPipe;
pub use exit_watch::ExitWatch;
pub use mappable_pages::MappablePages;
pub use memory_file::MemoryFile;
pub use memory_monitor::{Cursor, MemoryMonitor, MonitoredRange};
pub use peer_mapping::PeerMapping;
pub use pid_fd::PidFd;
pub use process::{HAS_PEER_MEMORY, Process, ProcessId, handle_number};
pub use restartable::Restartable;
pub use thread::Thread;
pub use wake_socket::WakeSocket;

pub const HAS_PRELOAD: bool = false;

pub fn exec(_command: &mut Command) -> io::Error {
    ErrorKind::Unsupported.into()
}

pub fn link_privately(_target: &Path, _stem: &Path) -> io::Result<PathBuf> {
    Err(ErrorKind::Unsupported.into())
}

/// Only an adapter's address needs a secret, and these systems have no adapter.
pub fn user_secret() -> &'static str {
    ""
}

pub fn lockable_bytes() -> Option<usize> {
    None
}

/// Windows charges shared memory against its commit limit, touched or not.
pub const HAS_SPARSE_MEMORY: bool = false;

/// Windows has no limit that links come near.
pub fn is_near_descriptor_limit(_: &crate::ipc::Link) -> bool {
    false
}

/// Only C programs register memory that they do not have, and the provider is for Linux.
pub fn check_mapped(_: std::ops::Range<usize>, _is_written: bool) -> io::Result<()> {
    Ok(())
}

/// Only mapped memory needs a clock that is faster to read.
pub fn coarse_now() -> (i64, i64) {
    let now = crate::host::now();
    (now.as_secs() as i64, now.subsec_nanos().into())
}

/// Only adapters are chosen by their distance.
pub fn numa_node(_address: usize) -> Option<usize> {
    None
}

/// These systems' allocators return free pages by themselves.
pub fn trim_heap() {}

pub fn tune_datagrams(_: &UdpSocket, _: &quinn_udp::UdpSocketState) {}

/// These systems have no socket error queue, so a dead peer shows only as a timeout.
pub fn take_datagram_error(_: &UdpSocket) -> Option<(io::Error, Option<SocketAddr>)> {
    None
}

/// A timeout longer than any that matters, and within the range of each system's timers.
pub(super) const FOREVER: Duration = Duration::from_hours(24 * 365);

/// FNV-1a, which unlike the standard library's hash is the same in every build.
pub(super) fn digest(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

pub(super) fn other_user() -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, "the other end belongs to another user")
}
