//! Reading failures. An entry's `err_data` is the error's text, as a C string.

use std::ffi::c_char;
use std::ptr;

use efa_ext::{Error, Fault};

use super::Cq;
use crate::abi::*;
use crate::boundary::{catch, guard_count};
use crate::errno::{self, Errno, require};
use crate::guarded::lock;
use crate::text;

/// The most `err_data` that an entry has.
pub const MAX_ERR_DATA: usize = 512;

/// Where texts go when the caller brings no buffer. Each lasts until the next of its kind.
pub struct Texts {
    err_data: [c_char; MAX_ERR_DATA],
    strerror: [c_char; MAX_ERR_DATA],
}

impl Default for Texts {
    fn default() -> Self {
        Self { err_data: [0; MAX_ERR_DATA], strerror: [0; MAX_ERR_DATA] }
    }
}

/// `out` stays a pointer, because before API 1.20 the structure ends before `src_addr`.
pub unsafe extern "C" fn readerr(cq: &Cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    guard_count(|| {
        require(!out.is_null(), FI_EINVAL, "the error entry is NULL")?;
        let entry = cq.with(|core| core.read_error()).ok_or(Errno(FI_EAGAIN))?;
        let error = entry.error.as_deref().ok_or(Errno(FI_EAGAIN))?;
        let mut texts = lock(&cq.texts);
        let ours = texts.err_data.as_mut_ptr();
        // SAFETY: it has the fields of the caller's API version, and `err_data` has the room that
        // `err_data_size` says.
        unsafe {
            (*out).op_context = entry.context;
            (*out).flags = entry.flags.bits();
            ((*out).len, (*out).buf) = (entry.len, entry.buf);
            ((*out).data, (*out).tag) = (entry.data, entry.tag);
            (*out).olen = if let Error::Truncated { overflow } = error { *overflow } else { 0 };
            ((*out).err, (*out).prov_errno) = (errno::number(error), errno::provider_number(error));
            // An entry that is used again still points to our buffer.
            if (*out).err_data_size == 0 || (*out).err_data.is_null() || (*out).err_data == ours {
                ((*out).err_data, (*out).err_data_size) = (ours, MAX_ERR_DATA);
            }
            let room = (*out).err_data_size.min(MAX_ERR_DATA);
            (*out).err_data_size = text::put((*out).err_data, room, &error.to_string());
            if cq.domain.fabric.api_version() >= version(1, 20) {
                (*out).src_addr = entry.source.0;
            }
        }
        Ok(1)
    })
}

pub unsafe extern "C" fn strerror(
    cq: &Cq,
    prov_errno: i32,
    err_data: Text,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    let printed = catch(|| {
        let text = match (err_data.get(), prov_errno) {
            (Some(text), _) => text.into_owned(),
            (None, 0) => "the entry's `err` says all that is known".to_owned(),
            (None, fault) => Fault(fault as u32).to_string(),
        };
        let mut texts = lock(&cq.texts);
        let ours = (texts.strerror.as_mut_ptr(), MAX_ERR_DATA);
        let (buf, len) = if buf.is_null() || len == 0 { ours } else { (buf, len) };
        // SAFETY: `len` is its length.
        unsafe { text::put(buf, len, &text) };
        Ok(buf.cast_const())
    });
    printed.unwrap_or(ptr::null())
}
