//! `fid_cq`: the completion queue. Reading it progresses the endpoints bound to it.

mod progress_set;
mod read;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use efa_core::Error;
use efa_core::internal::Notifier;

pub use self::progress_set::ProgressSet;
pub use self::read::{BoundEp, Pollable};
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call, c_call_count, check_flags, non_null, require};
use crate::domain::Domain;
use crate::ep_type::either;
use crate::err_data::ErrData;
use crate::errno;
use crate::object::{FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

#[repr(C)]
pub struct Cq {
    base: fid_cq,
    pub progress: ProgressSet,
    pub domain: Arc<Domain>,
    /// The size that the application asked for. This queue grows, but an adapter's CQ does not.
    pub size: usize,
    /// Set by `fi_cq_signal`, and cleared by the wait that it ends.
    is_signaled: AtomicBool,
    err_data: ErrData,
}

impl Cq {
    pub fn open(
        domain: Ref<Domain>,
        attr: Option<&mut fi_cq_attr>,
        context: Context,
    ) -> Result<Self> {
        let attr = non_null(attr, "attr")?;
        check_flags(attr.flags, FI_AFFINITY)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        Ok(Self {
            base: fid_cq { fid: Self::fid(context), ops: read::ops(&domain, attr.format)? },
            progress: ProgressSet::new(domain.ep_type, Wait::new(attr.wait_obj)?),
            domain: domain.to_arc(),
            size: attr.size,
            is_signaled: AtomicBool::new(false),
            err_data: ErrData::new(domain.fabric.api_version()),
        })
    }

    fn close(self: Arc<Self>) {}

    /// Implements `fi_trywait`.
    pub fn trywait(&self) -> Result {
        self.progress.wait.trywait(|notifier| {
            if self.take_signal() { Duration::ZERO } else { self.arm(notifier) }
        })
    }

    fn arm(&self, notifier: &Notifier) -> Duration {
        if self.is_signaled.load(SeqCst) { Duration::ZERO } else { self.progress.arm(notifier) }
    }

    fn take_signal(&self) -> bool {
        self.is_signaled.load(SeqCst) && self.is_signaled.swap(false, SeqCst)
    }
}

impl AsRef<ErrData> for Cq {
    fn as_ref(&self) -> &ErrData {
        &self.err_data
    }
}

fid_class!(Cq, FI_CLASS_CQ);

impl Object for Cq {
    fn wait(&self) -> Option<&Wait> {
        Some(&self.progress.wait)
    }
}

extern "C" fn signal(cq: &Cq) -> isize {
    c_call(|| {
        cq.progress.wait.check()?;
        cq.is_signaled.store(true, SeqCst);
        cq.progress.wait.waiter().into_iter().for_each(efa_core::Waiter::wake);
        Ok(())
    })
}

/// Implements `fi_cq_readerr`. `out` is a raw pointer because old APIs have a shorter entry.
unsafe extern "C" fn readerr(cq: &Cq, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    c_call_count(|| {
        require(!out.is_null(), FI_EINVAL, "the error entry is NULL")?;
        let entry = cq.progress.with(|core| either!(core, |core| core.read_error()));
        let entry = entry.ok_or(Errno(FI_EAGAIN))?;
        let error = entry.error.as_deref().ok_or(Errno(FI_EAGAIN))?;
        // SAFETY: `out` is not null, and only fields of the application's API version are accessed.
        // fi_cq(3) requires `err_data` to have `err_data_size` bytes, unless it is null.
        unsafe {
            ((*out).op_context, (*out).flags) = (entry.context, entry.flags.bits());
            ((*out).len, (*out).buf) = (entry.len, entry.buf);
            ((*out).data, (*out).tag) = (entry.data, entry.tag);
            (*out).olen = if let Error::Truncated { overflow } = error { *overflow } else { 0 };
            ((*out).err, (*out).prov_errno) = (errno::number(error), errno::provider_number(error));
            cq.err_data.put(&mut (*out).err_data, &raw mut (*out).err_data_size, error);
            if cq.domain.fabric.api_version() >= version(1, 20) {
                (*out).src_addr = entry.source.0;
            }
        }
        Ok(1)
    })
}
