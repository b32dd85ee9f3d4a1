//! macOS: kqueue for waits, Unix sockets for links, and unlinked POSIX shared memory. CI compiles
//! this module, but it has never run.

mod event;
mod link;
mod listener;
mod names;
mod poller;
mod timer;

use std::io;

pub(crate) use event::Event;
pub use link::Link;
pub use listener::Listener;
pub use poller::Poller;
pub(crate) use timer::Timer;

pub(crate) use super::unix::mapping::{Mapping, shared_memory};
pub use super::unix::{
    Handle, WaitHandle, descriptor_limit, is_descriptor_limit, max_descriptors, wait_any,
    wait_datagram,
};

/// Identifies this boot of the kernel.
pub fn host_id() -> io::Result<u64> {
    let mut boot = [0; 64];
    let (name, into, mut len) = (c"kern.bootsessionuuid", boot.as_mut_ptr().cast(), boot.len());
    // SAFETY: `boot` has room for `len` bytes.
    match unsafe { libc::sysctlbyname(name.as_ptr(), into, &mut len, std::ptr::null_mut(), 0) } {
        0 => Ok(super::fallback::digest(&boot)),
        _ => Err(io::Error::last_os_error()),
    }
}
