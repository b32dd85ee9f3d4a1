//! Windows: events for waits, named pipes for links, and unnamed sections for shared memory.

mod event;
mod host;
mod link;
mod listener;
mod mapping;
mod pipe;
mod poller;
mod pool_wait;
#[cfg(test)]
mod tests;
mod timer;
mod user;
mod wait;

use std::io;
use std::os::windows::io::{HandleOrNull, OwnedHandle, RawHandle};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use event::Event;
pub use host::{descriptor_limit, host_id, is_descriptor_limit, max_descriptors};
pub use link::Link;
pub use listener::Listener;
pub use mapping::Handle;
pub(crate) use mapping::{Mapping, shared_memory};
pub use poller::Poller;
pub(crate) use timer::Timer;
pub use wait::{WaitHandle, wait_any, wait_datagram};

/// Converts the result of a call that returns zero on failure.
fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Takes ownership of a new handle. Null stands for the last error.
///
/// # Safety
/// Nothing else owns `handle`.
unsafe fn own(handle: RawHandle) -> io::Result<OwnedHandle> {
    // SAFETY: the handle is null or, by this function's contract, open and unowned.
    let handle = unsafe { HandleOrNull::from_raw_handle(handle) };
    handle.try_into().map_err(|_| io::Error::last_os_error())
}

fn is(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code as i32)
}

fn wide(text: &str) -> Vec<u16> {
    text.encode_utf16().chain([0]).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
