//! The path of `fi_cq_read`: from the entry point to the bound endpoints, and back into the
//! application's array.
//!
//! Each combination of format, endpoint type and locking is compiled separately, and `fi_cq_open`
//! picks the ops table. So a read tests none of them.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::time::Duration;

use efa_core::internal::Notifier;
use efa_core::{CqEntry, CqSource, FiAddr, RawDirectEp, Side};
use efa_device::WaitHandle;
use efa_rdm::RawEp;

use super::{Cq, readerr, signal};
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call_count, fail};
use crate::domain::Domain;
use crate::ep_type::{EpType, RdmOrDirect};
use crate::err_data::strerror;
use crate::lock::OptionalLock;

pub type CqOf<R> = efa_core::Cq<BoundEp<R>>;
pub type AnyCq = RdmOrDirect<CqOf<RawEp>, CqOf<RawDirectEp>>;

/// A raw endpoint that a queue can poll.
pub trait Pollable: CqSource<Completion = CqEntry> + Sized + 'static {
    /// Returns the queue, if it is for endpoints of this type.
    fn cq(any: &mut AnyCq) -> Option<&mut CqOf<Self>>;
}

impl Pollable for RawEp {
    #[inline]
    fn cq(any: &mut AnyCq) -> Option<&mut CqOf<Self>> {
        if let RdmOrDirect::Rdm(cq) = any { Some(cq) } else { None }
    }
}

impl Pollable for RawDirectEp {
    #[inline]
    fn cq(any: &mut AnyCq) -> Option<&mut CqOf<Self>> {
        if let RdmOrDirect::Direct(cq) = any { Some(cq) } else { None }
    }
}

/// A queue's pointer to an enabled endpoint. It is not counted, so the endpoint can be closed.
pub struct BoundEp<R> {
    raw: NonNull<OptionalLock<Option<R>>>,
    locked: bool,
}

impl<R> BoundEp<R> {
    /// # Safety
    /// `raw` outlives the result and holds an endpoint all that time. `locked` is false only if the
    /// threading model serializes all uses of the endpoint.
    pub unsafe fn new(raw: &OptionalLock<Option<R>>, locked: bool) -> Self {
        Self { raw: raw.into(), locked }
    }

    #[inline(always)]
    fn with<T>(&self, action: impl FnOnce(&mut R) -> T) -> T {
        // SAFETY: `new` requires that the endpoint is alive and present, and that uses which may
        // overlap are `locked`.
        unsafe {
            self.raw.as_ref().with(
                self.locked,
                #[inline(always)]
                |raw| action(raw.as_mut().unwrap_unchecked()),
            )
        }
    }
}

impl<R: Pollable> CqSource for BoundEp<R> {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        self.with(
            #[inline(always)]
            |raw| raw.drain(side, max, take),
        );
    }

    #[inline(always)]
    fn drain_with(
        &mut self,
        side: Side,
        max: usize,
        wants_source: bool,
        take: impl FnMut(CqEntry) -> ControlFlow<()>,
    ) {
        self.with(
            #[inline(always)]
            |raw| raw.drain_with(side, max, wants_source, take),
        );
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.with(|raw| raw.arm(side, notifier))
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.with(|raw| raw.wait_handles(each));
    }
}

trait Format: for<'a> From<&'a CqEntry> {}

impl<F: for<'a> From<&'a CqEntry>> Format for F {}

/// Converts a completion to each of the formats of fi_cq(3), straight into the caller's array.
macro_rules! formats {
    ($($name:ident { $($field:ident)* })*) => {$(
        impl From<&CqEntry> for $name {
            #[inline]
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
    match (domain.ep_type, domain.needs_cq_lock()) {
        (EpType::Rdm, true) => ops_of::<RawEp, true>(format),
        (EpType::Rdm, false) => ops_of::<RawEp, false>(format),
        (EpType::Direct | EpType::Dgram, true) => ops_of::<RawDirectEp, true>(format),
        (EpType::Direct | EpType::Dgram, false) => ops_of::<RawDirectEp, false>(format),
    }
}

fn ops_of<R: Pollable, const LOCKED: bool>(format: u32) -> Result<&'static fi_ops_cq> {
    match format {
        FI_CQ_FORMAT_CONTEXT => Ok(const { &ops_for::<R, fi_cq_entry, LOCKED>() }),
        FI_CQ_FORMAT_MSG => Ok(const { &ops_for::<R, fi_cq_msg_entry, LOCKED>() }),
        FI_CQ_FORMAT_DATA => Ok(const { &ops_for::<R, fi_cq_data_entry, LOCKED>() }),
        FI_CQ_FORMAT_TAGGED => Ok(const { &ops_for::<R, fi_cq_tagged_entry, LOCKED>() }),
        _ => Err(fail(FI_EINVAL, "the completion format is unknown")),
    }
}

const fn ops_for<R: Pollable, F: Format, const LOCKED: bool>() -> fi_ops_cq {
    table!(fi_ops_cq {
        read: read::<R, F, LOCKED>,
        readfrom: readfrom::<R, F, LOCKED>,
        readerr,
        sread: sread::<R, F, LOCKED>,
        sreadfrom: sreadfrom::<R, F, LOCKED>,
        signal,
        strerror: strerror::<Cq>,
    })
}

#[inline(always)]
fn read_entries<R: Pollable, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: &mut [MaybeUninit<F>],
    sources: &mut [MaybeUninit<FiAddr>],
) -> Result<usize> {
    // SAFETY: `ops` chose `R` as the domain's endpoint type, so the queue has that variant. It left
    // `LOCKED` false only if the threading model serializes all uses of the queue.
    unsafe {
        cq.progress.core.with(
            LOCKED,
            #[inline(always)]
            |any| {
                let core = R::cq(any).unwrap_unchecked();
                match core.read(entries, sources) {
                    // A read of no entries still tells whether one is ready, so that a wait ends.
                    0 if entries.is_empty() && core.has_entry() => Ok(0),
                    0 => Err(Errno(if core.has_error() { FI_EAVAIL } else { FI_EAGAIN })),
                    count => Ok(count),
                }
            },
        )
    }
}

unsafe extern "C" fn read<R: Pollable, F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
) -> isize {
    c_call_count(
        #[inline(always)]
        // SAFETY: fi_cq(3) requires room for `count` entries in the queue's format, which is `F`.
        || read_entries::<R, F, LOCKED>(cq, unsafe { entries.fill(count) }?, &mut []),
    )
}

unsafe extern "C" fn readfrom<R: Pollable, F: Format, const LOCKED: bool>(
    cq: &Cq,
    mut entries: Array<F>,
    count: usize,
    mut sources: Array<FiAddr>,
) -> isize {
    c_call_count(|| {
        let source_count = if sources.is_null() { 0 } else { count };
        // SAFETY: fi_cq(3) requires room for `count` entries of format `F`, and as many addresses.
        unsafe {
            read_entries::<R, F, LOCKED>(cq, entries.fill(count)?, sources.fill(source_count)?)
        }
    })
}

unsafe extern "C" fn sread<R: Pollable, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    condition: usize,
    timeout: i32,
) -> isize {
    // SAFETY: `fi_cq_sread` gives `entries` room for `count`, and `sources` may be null.
    unsafe { sreadfrom::<R, F, LOCKED>(cq, entries, count, Array::NULL, condition, timeout) }
}

/// Ignores the condition, which fi_cq(3) makes a hint.
unsafe extern "C" fn sreadfrom<R: Pollable, F: Format, const LOCKED: bool>(
    cq: &Cq,
    entries: Array<F>,
    count: usize,
    sources: Array<FiAddr>,
    _condition: usize,
    timeout: i32,
) -> isize {
    // SAFETY: `fi_cq_sreadfrom` gives both arrays the room that `fi_cq_readfrom` does.
    let read = &mut || unsafe { readfrom::<R, F, LOCKED>(cq, entries, count, sources) };
    cq.progress.wait.retry(timeout, read, &|| cq.take_signal(), &|notifier| cq.arm(notifier))
}
