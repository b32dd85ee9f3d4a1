//! Reading events and errors.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use efa_ext::Event;

use super::Eq;
use crate::abi::*;
use crate::boundary::guard_count;
use crate::errno::{self, Errno, Result, check_flags, given, require};
use crate::guarded::lock;

/// `None` if there is nothing.
fn take(eq: &Eq, kind: &mut u32, buf: &mut [MaybeUninit<u8>], flags: u64) -> Option<Result<usize>> {
    let mut copy = |event: &Event| {
        let Event::User { kind: found, bytes } = event else { return Err(Errno(FI_EAVAIL)) };
        require(bytes.len() <= buf.len(), FI_ETOOSMALL, "the event is longer than the buffer")?;
        buf[..bytes.len()].write_copy_of_slice(bytes);
        *kind = *found;
        Ok(bytes.len())
    };
    let mut result = None;
    eq.core.poll_if(|event| result.insert(copy(event)).is_ok() && flags & FI_PEEK == 0);
    result
}

pub unsafe extern "C" fn read(
    eq: &Eq,
    kind: Option<&mut u32>,
    mut buf: Array<u8>,
    len: usize,
    flags: u64,
) -> isize {
    guard_count(|| {
        check_flags(flags, FI_PEEK)?;
        // SAFETY: `len` is its length.
        let (buf, unwanted) = (unsafe { buf.fill(len) }?, &mut 0);
        take(eq, kind.unwrap_or(unwanted), buf, flags).unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

pub unsafe extern "C" fn sread(
    eq: &Eq,
    kind: Option<&mut u32>,
    mut buf: Array<u8>,
    len: usize,
    timeout: i32,
    flags: u64,
) -> isize {
    guard_count(|| {
        check_flags(flags, FI_PEEK)?;
        // SAFETY: `len` is its length.
        let (buf, unwanted) = (unsafe { buf.fill(len) }?, &mut 0);
        let kind = kind.unwrap_or(unwanted);
        let taken = eq.wait.until(timeout, || take(eq, kind, buf, flags), |_| eq.idle_time())?;
        taken.unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

pub unsafe extern "C" fn readerr(eq: &Eq, out: Option<&mut fi_eq_err_entry>, flags: u64) -> isize {
    guard_count(|| {
        check_flags(flags, FI_PEEK)?;
        let (out, mut oldest) = (given(out, "the error entry")?, None);
        eq.core.poll_if(|event| {
            matches!(oldest.insert(event.clone()), Event::Failure { .. }) && flags & FI_PEEK == 0
        });
        let Some(Event::Failure { context, error }) = oldest else { return Err(Errno(FI_EAGAIN)) };
        let eps = lock(&eq.eps);
        let ep = eps.iter().find(|ep| ep.as_ptr().addr() == context);
        (out.fid, out.context) = (ep.copied(), ep.map_or(0, |ep| ep.context.get()));
        (out.data, out.err, out.prov_errno) =
            (0, errno::number(&error), errno::provider_number(&error));
        let has_size = eq.fabric.api_version() >= version(1, 5);
        let size = if has_size { &mut out.err_data_size } else { &mut 0 };
        // SAFETY: `err_data` has the room that `err_data_size` says.
        unsafe { eq.texts.put_err_data(&mut out.err_data, size, &error) };
        Ok(size_of::<fi_eq_err_entry>())
    })
}

pub unsafe extern "C" fn strerror(
    eq: &Eq,
    prov_errno: i32,
    err_data: Text,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    // SAFETY: `len` is its length.
    unsafe { eq.texts.strerror(prov_errno, &err_data, buf, len) }
}
