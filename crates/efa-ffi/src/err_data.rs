//! The `err_data` of an error entry, which is the error's text as a C string.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;

use efa_ext::{Error, Fault};

use crate::abi::Text;
use crate::boundary::catch;
use crate::guarded::lock;
use crate::text;

/// The most that an entry has.
pub const MAX_ERR_DATA: usize = 512;

/// Where texts go when the caller brings no buffer. Each lasts until the next of its kind.
pub struct Texts {
    err_data: Mutex<[c_char; MAX_ERR_DATA]>,
    strerror: Mutex<[c_char; MAX_ERR_DATA]>,
}

impl Default for Texts {
    fn default() -> Self {
        Self { err_data: [0; MAX_ERR_DATA].into(), strerror: [0; MAX_ERR_DATA].into() }
    }
}

impl Texts {
    /// # Safety
    /// `at` is null, or has room for `size` bytes.
    pub unsafe fn put_err_data(&self, at: &mut *mut c_char, size: &mut usize, error: &Error) {
        let mut ours = lock(&self.err_data);
        // An entry that is used again still points to our buffer.
        if *size == 0 || at.is_null() || *at == ours.as_mut_ptr() {
            (*at, *size) = (ours.as_mut_ptr(), MAX_ERR_DATA);
        } else if matches!(error, Error::NoMessage | Error::Canceled | Error::Truncated { .. }) {
            // The C provider has no text for these, so programs get away with an uninitialised entry.
            *size = 0;
            return;
        }
        // SAFETY: by the caller.
        *size = unsafe { text::put(*at, MAX_ERR_DATA.min(*size), &error.to_string()) };
    }

    /// # Safety
    /// `buf` is null, or has room for `len` bytes.
    pub unsafe fn strerror(
        &self,
        prov_errno: i32,
        err_data: &Text,
        buf: *mut c_char,
        len: usize,
    ) -> *const c_char {
        let printed = catch(|| {
            let text = match (err_data.get(), prov_errno) {
                (Some(text), _) => text.into_owned(),
                (None, 0) => "the entry's `err` says all that is known".to_owned(),
                (None, fault) => Fault(fault as u32).to_string(),
            };
            let mut ours = lock(&self.strerror);
            let is_absent = buf.is_null() || len == 0;
            let (buf, len) = if is_absent { (ours.as_mut_ptr(), MAX_ERR_DATA) } else { (buf, len) };
            // SAFETY: by the caller.
            unsafe { text::put(buf, len, &text) };
            Ok(buf.cast_const())
        });
        printed.unwrap_or(ptr::null())
    }
}
