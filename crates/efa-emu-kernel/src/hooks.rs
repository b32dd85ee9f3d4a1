//! The libc functions that this library stands in front of. They run in every program under
//! `efa emu`, so each passes on what is not ours without a lock or an allocation.

#[macro_use]
mod next;
mod netlink;
mod paths;
mod unmap;
mod uverbs;

use rustix::io::Errno;

/// The value by which a libc function says that it failed.
trait Failure {
    const FAILURE: Self;
}

impl Failure for i32 {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl<T> Failure for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

/// Fails as a libc function does.
fn fail<T: Failure>(error: Errno) -> T {
    // SAFETY: it points to this thread's `errno`.
    unsafe { *libc::__errno_location() = error.raw_os_error() };
    T::FAILURE
}
