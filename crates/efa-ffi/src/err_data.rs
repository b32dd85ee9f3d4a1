//! The `err_data` of a CQ's or an EQ's error entry, which is the error's message as a C string.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;

use efa_core::Error;
use efa_device::Fault;

use crate::abi::{Text, version};
use crate::boundary::catch_panic;
use crate::lock::lock;
use crate::text;

/// The provider's `max_err_data`.
pub const MAX_ERR_DATA: usize = 512;

/// A queue's buffers for messages, used when the application supplies none. A message is valid
/// until the next call of the same function on the queue.
pub struct ErrData {
    readerr: Mutex<[c_char; MAX_ERR_DATA]>,
    strerror: Mutex<[c_char; MAX_ERR_DATA]>,
    /// Whether the application's error entries have `err_data_size`, which API 1.5 added.
    has_size: bool,
}

impl ErrData {
    pub fn new(api_version: u32) -> Self {
        let buffer = || Mutex::new([0; MAX_ERR_DATA]);
        Self { readerr: buffer(), strerror: buffer(), has_size: api_version >= version(1, 5) }
    }

    /// Sets the fields `err_data` and `err_data_size` of an error entry to describe `error`.
    ///
    /// # Safety
    /// From API 1.5, `size` points to the entry's field, and `*data` is null or has `*size` bytes.
    pub unsafe fn put(&self, data: &mut *mut c_char, size: *mut usize, error: &Error) {
        // SAFETY: `has_size` says that the entry is long enough to have this field.
        let size = if self.has_size { unsafe { &mut *size } } else { &mut 0 };
        let mut ours = lock(&self.readerr);
        // An entry that the application reuses still points to our buffer.
        if *size == 0 || data.is_null() || *data == ours.as_mut_ptr() {
            (*data, *size) = (ours.as_mut_ptr(), MAX_ERR_DATA);
        } else if matches!(error, Error::NoMessage | Error::Canceled | Error::Truncated { .. }) {
            // The C provider writes no data for these, so applications pass uninitialised entries.
            *size = 0;
            return;
        }
        // SAFETY: `*data` is our locked buffer or the application's, and either has `*size` bytes.
        *size = unsafe { text::put(*data, MAX_ERR_DATA.min(*size), &error.to_string()) };
    }
}

/// Implements `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn strerror<Q: AsRef<ErrData>>(
    queue: &Q,
    prov_errno: i32,
    err_data: Text,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    let printed = catch_panic(|| {
        let text = match (err_data.get(), prov_errno) {
            (Some(text), _) => text.into_owned(),
            (None, 0) => "no details beyond the entry's `err`".to_owned(),
            (None, fault) => Fault(fault as u32).to_string(),
        };
        let mut ours = lock(&queue.as_ref().strerror);
        let is_absent = buf.is_null() || len == 0;
        let (buf, len) = if is_absent { (ours.as_mut_ptr(), MAX_ERR_DATA) } else { (buf, len) };
        // SAFETY: `buf` is our locked buffer, or the application's, of which `len` is the size.
        unsafe { text::put(buf, len, &text) };
        Ok(buf.cast_const())
    });
    printed.unwrap_or(ptr::null())
}
