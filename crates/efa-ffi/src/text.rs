//! Copies strings and addresses into the application's buffers.

use std::ffi::c_char;
use std::ptr;

use crate::abi::{Array, FI_ETOOSMALL, TextMut};
use crate::boundary::{Errno, Result, non_null};

/// Stores as much of `text` as fits, and a NUL. Returns how many bytes that was.
///
/// # Safety
/// `buf` is null, or has room for `len` bytes.
pub unsafe fn put(buf: *mut c_char, len: usize, text: &str) -> usize {
    if buf.is_null() || len == 0 {
        return 0;
    }
    let stored = text.len().min(len - 1);
    // SAFETY: `buf` is not null, and `stored + 1` is at most `len`. `copy` allows an overlap.
    unsafe {
        ptr::copy(text.as_ptr().cast(), buf, stored);
        buf.add(stored).write(0);
    }
    stored + 1
}

/// Calls [`put`], and returns the length of all of `text`, as `snprintf` does.
///
/// # Safety
/// `buf` is null, or has room for `len` bytes.
pub unsafe fn print(buf: TextMut, len: usize, text: &str) -> usize {
    // SAFETY: `buf` is null or has `len` bytes, which is all that `put` requires.
    unsafe { put(buf.0, len, text) };
    text.len()
}

/// Stores as many of `bytes` as fit, sets `*len` to their full size, and returns whether all fit.
///
/// # Safety
/// `buf` is null, or has room for `*len` bytes.
pub unsafe fn put_bytes(mut buf: Array<u8>, len: &mut usize, bytes: &[u8]) -> Result<bool> {
    let room = if buf.is_null() { 0 } else { bytes.len().min(*len) };
    // SAFETY: `room` is at most `*len`, and is 0 if `buf` is null.
    unsafe { buf.fill(room) }?.write_copy_of_slice(&bytes[..room]);
    *len = bytes.len();
    Ok(room == bytes.len())
}

/// Calls [`put_bytes`], and fails with `FI_ETOOSMALL` as `fi_getname` does.
///
/// # Safety
/// `buf` is null, or has room for `*len` bytes.
pub unsafe fn put_name(buf: Array<u8>, len: Option<&mut usize>, name: &[u8]) -> Result {
    // SAFETY: `buf` is null or has `*len` bytes, which is all that `put_bytes` requires.
    let fits = unsafe { put_bytes(buf, non_null(len, "the pointer to the length")?, name) }?;
    // Applications routinely ask for the length this way, so it logs no warning.
    if fits { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
}
