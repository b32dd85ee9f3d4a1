//! Reading successes. Each format and kind of endpoint, with and without the lock, has its own copy
//! of the code.

use std::mem::MaybeUninit;

use efa_ext::{CqEntry, FiAddr, RawDirectEp, RawEp};

use super::{Cq, error, signal};
use crate::abi::*;
use crate::boundary::guard_count;
use crate::domain::Domain;
use crate::ep::Raw;
use crate::errno::{Errno, Result, fail};
use crate::kind::Kind;

trait Format: for<'a> From<&'a CqEntry> {}

impl<F: for<'a> From<&'a CqEntry>> Format for F {}

/// Converts a completion to each of the formats of fi_cq(3), straight into the caller's array.
macro_rules! formats {
    ($($name:ident { $($field:ident)* })*) => {$(
        impl From<&CqEntry> for $name {
            #[inline(always)]
            fn from(entry: &CqEntry) -> Self {
                Self { op_context: entry.context, $($field: entry.$field),* }
            }
        }
    )*};
}

formats! {
    fi_cq_entry {}
    fi_cq_msg_entry { flags len }
    fi_cq_data_entry { flags len buf data }
    fi_cq_tagged_entry { flags len buf data tag }
}

pub fn ops(domain: &Domain, format: u32) -> Result<&'static fi_ops_cq> {
    match (domain.kind, domain.shares_cqs()) {
        (Kind::Rdm, true) => ops_of::<RawEp, true>(format),
        (Kind::Rdm, false) => ops_of::<RawEp, false>(format),
        (Kind::Direct | Kind::Dgram, true) => ops_of::<RawDirectEp, true>(format),
        (Kind::Direct | Kind::Dgram, false) => ops_of::<RawDirectEp, false>(format),
    }
}

fn ops_of<R: Raw, const LOCKED: bool>(format: u32) -> Result<&'static fi_ops_cq> {
    match format {
        FI_CQ_FORMAT_CONTEXT => Ok(const { &ops_for::<R, fi_cq_entry, LOCKED>() }),
        FI_CQ_FORMAT_MSG => Ok(const { &ops_for::<R, fi_cq_msg_entry, LOCKED>() }),
        FI_CQ_FORMAT_DATA => Ok(const { &ops_for::<R, fi_cq_data_entry, LOCKED>() }),
        FI_CQ_FORMAT_TAGGED => Ok(const { &ops_for::<R, fi_cq_tagged_entry, LOCKED>() }),
        _ => Err(fail(FI_EINVAL, "the completion format is unknown")),
    }
}

const fn ops_for<R: Raw, F: Format, const LOCKED: bool>() -> fi_ops_cq {
    table!(fi_ops_cq {
        read: read::<R, F, LOCKED>,
        readfrom: readfrom::<R, F, LOCKED>,
        readerr: error::readerr,
        sread: sread::<R, F, LOCKED>,
        sreadfrom: sreadfrom::<R, F, LOCKED>,
        signal,
        strerror: error::strerror,
    })
}

#[inline(always)]
fn take<R: Raw, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: &mut [MaybeUninit<F>],
    sources: &mut [MaybeUninit<FiAddr>],
) -> Result<usize> {
    // SAFETY: `ops` chose `R` and `LOCKED` for the domain.
    unsafe {
        cq.driver.with_known::<R, _>(
            LOCKED,
            #[inline(always)]
            |core| match core.read(entries, sources) {
                // With no room it still says whether there is something, so that a wait ends.
                0 if entries.is_empty() && core.has_entry() => Ok(0),
                0 => Err(Errno(if core.has_error() { FI_EAVAIL } else { FI_EAGAIN })),
                count => Ok(count),
            },
        )
    }
}

unsafe extern "C" fn read<R: Raw, F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
) -> isize {
    guard_count(
        #[inline(always)]
        // SAFETY: it has room for `count` entries.
        || take::<R, F, LOCKED>(cq, unsafe { entries.fill(count) }?, &mut []),
    )
}

unsafe extern "C" fn readfrom<R: Raw, F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
    mut sources: Array<FiAddr>,
) -> isize {
    guard_count(|| {
        let source_count = if sources.is_null() { 0 } else { count };
        // SAFETY: each has room for `count` elements.
        unsafe { take::<R, F, LOCKED>(cq, entries.fill(count)?, sources.fill(source_count)?) }
    })
}

unsafe extern "C" fn sread<R: Raw, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    condition: usize,
    timeout: i32,
) -> isize {
    // SAFETY: by the caller.
    unsafe { sreadfrom::<R, F, LOCKED>(cq, entries, count, Array::NULL, condition, timeout) }
}

/// fi_cq(3) makes the condition a hint.
unsafe extern "C" fn sreadfrom<R: Raw, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    sources: Array<FiAddr>,
    _condition: usize,
    timeout: i32,
) -> isize {
    // SAFETY: by the caller.
    block(cq, timeout, &mut || unsafe { readfrom::<R, F, LOCKED>(cq, entries, count, sources) })
}

/// Repeats `read` until it has something else to say than `-FI_EAGAIN`.
fn block(cq: &Cq, timeout: i32, read: &mut dyn FnMut() -> isize) -> isize {
    const AGAIN: Result<usize> = Err(Errno(FI_EAGAIN));
    let poll = || {
        let answer = read();
        let result = usize::try_from(answer).map_err(|_| Errno(-answer as i32));
        (result != AGAIN || cq.take_signal()).then_some(result)
    };
    guard_count(|| cq.driver.wait.until(timeout, poll, |bell| cq.arm(bell))?.unwrap_or(AGAIN))
}
