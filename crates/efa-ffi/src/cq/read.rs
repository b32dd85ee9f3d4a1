//! Reading successes. Each format, with and without the lock, has its own copy of the code.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Instant;

use efa_ext::{ContextFormat, CqEntry, DataFormat, FiAddr, MsgFormat, TaggedFormat};

use super::{Cq, error};
use crate::abi::*;
use crate::boundary::{guard, guard_count};
use crate::errno::{Errno, Result, fail, require};
use crate::wait;

trait Format: for<'a> From<&'a CqEntry> {}

impl<F: for<'a> From<&'a CqEntry>> Format for F {}

pub fn ops<const LOCKED: bool>(format: u32) -> Result<&'static fi_ops_cq> {
    match format {
        FI_CQ_FORMAT_CONTEXT => Ok(const { &ops_for::<ContextFormat, LOCKED>() }),
        FI_CQ_FORMAT_MSG => Ok(const { &ops_for::<MsgFormat, LOCKED>() }),
        FI_CQ_FORMAT_DATA => Ok(const { &ops_for::<DataFormat, LOCKED>() }),
        FI_CQ_FORMAT_TAGGED => Ok(const { &ops_for::<TaggedFormat, LOCKED>() }),
        _ => Err(fail(FI_EINVAL, "the completion format is unknown")),
    }
}

const fn ops_for<F: Format, const LOCKED: bool>() -> fi_ops_cq {
    table!(fi_ops_cq {
        read: read::<F, LOCKED>,
        readfrom: readfrom::<F, LOCKED>,
        readerr: error::readerr,
        sread: sread::<F, LOCKED>,
        sreadfrom: sreadfrom::<F, LOCKED>,
        signal,
        strerror: error::strerror,
    })
}

#[inline(always)]
fn take<F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: &mut [MaybeUninit<F>],
    sources: &mut [MaybeUninit<FiAddr>],
) -> Result<usize> {
    // SAFETY: `LOCKED` is false only if the threading model keeps other threads out of the queue.
    unsafe {
        cq.core.with(
            LOCKED,
            #[inline(always)]
            |core| match core.read(entries, sources) {
                0 => Err(Errno(if core.has_error() { FI_EAVAIL } else { FI_EAGAIN })),
                count => Ok(count),
            },
        )
    }
}

unsafe extern "C" fn read<F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
) -> isize {
    guard_count(
        #[inline(always)]
        // SAFETY: it has room for `count` entries.
        || take::<F, LOCKED>(cq, unsafe { entries.fill(count) }?, &mut []),
    )
}

unsafe extern "C" fn readfrom<F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
    mut sources: Array<FiAddr>,
) -> isize {
    guard_count(|| {
        let source_count = if sources.is_null() { 0 } else { count };
        // SAFETY: each has room for `count` elements.
        unsafe { take::<F, LOCKED>(cq, entries.fill(count)?, sources.fill(source_count)?) }
    })
}

unsafe extern "C" fn sread<F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    condition: usize,
    timeout: i32,
) -> isize {
    // SAFETY: by the caller.
    unsafe { sreadfrom::<F, LOCKED>(cq, entries, count, Array::NULL, condition, timeout) }
}

/// Polls, and yields the core in between. fi_cq(3) makes the condition a hint.
unsafe extern "C" fn sreadfrom<F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    sources: Array<FiAddr>,
    _condition: usize,
    timeout: i32,
) -> isize {
    guard_count(|| {
        require(cq.may_wait, FI_ENOSYS, wait::NOT_ALLOWED)?;
        let (start, timeout) = (Instant::now(), wait::timeout(timeout));
        loop {
            // SAFETY: by the caller.
            let result = match unsafe { readfrom::<F, LOCKED>(cq, entries, count, sources) } {
                count @ 0.. => Ok(count as usize),
                errno => Err(Errno(-errno as i32)),
            };
            if result != Err(Errno(FI_EAGAIN))
                || cq.is_signaled.swap(false, Ordering::Acquire)
                || start.elapsed() >= timeout
            {
                return result;
            }
            thread::yield_now();
        }
    })
}

extern "C" fn signal(cq: &Cq) -> isize {
    guard(|| {
        require(cq.may_wait, FI_ENOSYS, wait::NOT_ALLOWED)?;
        cq.is_signaled.store(true, Ordering::Release);
        Ok(())
    })
}
