//! Results that go into a caller's buffer.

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
    // SAFETY: by the caller. `text` may be an earlier result in the same buffer.
    unsafe {
        ptr::copy(text.as_ptr().cast(), buf, stored);
        buf.add(stored).write(0);
    }
    stored + 1
}

/// As `snprintf`: [`put`], but it returns the length of all of `text`.
///
/// # Safety
/// As for [`put`].
pub unsafe fn print(buf: TextMut, len: usize, text: &str) -> usize {
    // SAFETY: by the caller.
    unsafe { put(buf.0, len, text) };
    text.len()
}

/// Adds `text` to the string in `buf`, as far as it fits.
///
/// # Safety
/// As for [`put`], and `buf` holds a C string.
pub unsafe fn append(buf: *mut c_char, len: usize, text: &str) {
    if !buf.is_null() {
        // SAFETY: by the caller, and `used` is at most `len`.
        unsafe {
            let used = libc::strnlen(buf, len);
            put(buf.add(used), len - used, text);
        }
    }
}

/// Stores as many of `bytes` as `*len` has room for, and sets `*len` to the room that all need.
/// Returns whether all were stored.
///
/// # Safety
/// `*len` is the length that the caller gave for `buf`.
pub unsafe fn put_bytes(mut buf: Array<u8>, len: &mut usize, bytes: &[u8]) -> Result<bool> {
    let room = if buf.is_null() { 0 } else { bytes.len().min(*len) };
    // SAFETY: by the caller.
    unsafe { buf.fill(room) }?.write_copy_of_slice(&bytes[..room]);
    *len = bytes.len();
    Ok(room == bytes.len())
}

/// [`put_bytes`] as `fi_getname` has it, where too little room is an error.
///
/// # Safety
/// As for [`put_bytes`].
pub unsafe fn put_name(buf: Array<u8>, len: Option<&mut usize>, name: &[u8]) -> Result {
    // SAFETY: by the caller.
    let fits = unsafe { put_bytes(buf, non_null(len, "the pointer to the length")?, name) }?;
    // Asking for the length this way is routine, and worth no warning.
    if fits { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
}
