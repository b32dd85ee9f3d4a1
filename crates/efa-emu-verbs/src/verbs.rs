//! The C entry points. Each has the contract of its manual page in rdma-core: its pointers are
//! valid, and its objects came from this library and have not been destroyed.
//!
//! Each object begins with the structure that C sees, so that one pointer serves both.

mod ah;
mod channel;
mod context;
mod cq;
mod device;
mod mr;
mod pd;
mod poll;
mod post;
mod qp;
mod query;
mod session;

use std::ffi::c_int;
use std::{ptr, slice};

use rustix::io::Errno;

use crate::Result;

/// For functions that return an error number.
fn code(result: Result<()>) -> c_int {
    result.err().map_or(0, Errno::raw_os_error)
}

/// For functions that return `failure` and leave the error in `errno`.
fn or_errno<T>(result: Result<T>, failure: T) -> T {
    result.unwrap_or_else(|error| {
        // SAFETY: it points to this thread's `errno`.
        unsafe { *libc::__errno_location() = error.raw_os_error() };
        failure
    })
}

/// Hands an object over to C.
fn publish<T, C>(object: Result<Box<T>>) -> *mut C {
    or_errno(object.map(|object| Box::into_raw(object).cast()), ptr::null_mut())
}

/// Frees `object` if `end` agrees.
unsafe fn destroy<T>(object: *mut T, end: impl FnOnce(&T) -> Result<()>) -> c_int {
    // SAFETY: `publish` boxed `object`, and C does not use it again after a successful destroy.
    code(unsafe { end(&*object).map(|()| drop(Box::from_raw(object))) })
}

fn ensure(condition: bool, otherwise: Errno) -> Result<()> {
    condition.then_some(()).ok_or(otherwise)
}

/// A C array, which may be null if it is empty.
unsafe fn array<'a, T>(first: *const T, len: usize) -> &'a [T] {
    // SAFETY: `len` is not zero, so the caller guarantees `len` valid elements at `first`.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(first, len) } }
}

/// Fills a structure that is `len` bytes long in the caller's headers, and needs at least `least`.
unsafe fn write_sized<T>(value: T, to: *mut T, len: usize, least: usize) -> Result<()> {
    ensure(len >= least, Errno::INVAL)?;
    // SAFETY: the caller guarantees `len` writable bytes at `to`, and neither write exceeds that.
    unsafe {
        to.cast::<u8>().write_bytes(0, len);
        to.cast::<u8>().copy_from((&raw const value).cast(), len.min(size_of::<T>()));
    }
    Ok(())
}

/// Reads a structure that is `len` bytes long in the caller's headers. What we lack must be zero.
unsafe fn read_sized<T: Copy>(from: *const T, len: u32) -> Result<T> {
    // SAFETY: the caller guarantees `len` readable bytes at `from`.
    let newer = unsafe { array(from.cast::<u8>(), len as usize) }.get(size_of::<T>()..);
    ensure(newer.ok_or(Errno::INVAL)?.iter().all(|&byte| byte == 0), Errno::OPNOTSUPP)?;
    // SAFETY: the `len` readable bytes at `from` cover a whole `T`, or `newer` would be `None`.
    Ok(unsafe { from.read() })
}
