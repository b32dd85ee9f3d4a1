//! Reading failures.

use std::ffi::c_char;

use efa_ext::Error;

use super::Cq;
use crate::abi::*;
use crate::boundary::guard_count;
use crate::ep::either;
use crate::errno::{self, Errno, require};

/// `out` stays a pointer, because before API 1.20 the structure ends before `src_addr`.
pub unsafe extern "C" fn readerr(cq: &Cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    guard_count(|| {
        require(!out.is_null(), FI_EINVAL, "the error entry is NULL")?;
        let entry = cq.driver.with(|core| either!(core, |core| core.read_error()));
        let entry = entry.ok_or(Errno(FI_EAGAIN))?;
        let error = entry.error.as_deref().ok_or(Errno(FI_EAGAIN))?;
        // SAFETY: it has the fields of the caller's API version, and `err_data` has the room that
        // `err_data_size` says.
        unsafe {
            (*out).op_context = entry.context;
            (*out).flags = entry.flags.bits();
            ((*out).len, (*out).buf) = (entry.len, entry.buf);
            ((*out).data, (*out).tag) = (entry.data, entry.tag);
            (*out).olen = if let Error::Truncated { overflow } = error { *overflow } else { 0 };
            ((*out).err, (*out).prov_errno) = (errno::number(error), errno::provider_number(error));
            let has_size = cq.domain.fabric.api_version() >= version(1, 5);
            let size = if has_size { &mut (*out).err_data_size } else { &mut 0 };
            cq.texts.put_err_data(&mut (*out).err_data, size, error);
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
    // SAFETY: `len` is its length.
    unsafe { cq.texts.strerror(prov_errno, &err_data, buf, len) }
}
