//! Results that go into a caller's buffer.

use std::ffi::c_char;
use std::ptr;

use crate::abi::Array;
use crate::errno::Result;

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
