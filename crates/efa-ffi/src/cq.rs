//! `fid_cq`: the completion queue. Reading it progresses the endpoints bound to it.

mod progress_set;
mod read;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use efa_core::internal::Notifier;
use efa_core::{DirectAttr, Error};
use efa_device::{Access, AdapterCq, CqAttr, Memory};

pub use self::progress_set::ProgressSet;
pub use self::read::{BoundEp, Pollable};
use crate::abi::*;
use crate::boundary::{
    Errno, Out, Result, c_call, c_call_count, check_flags, fail, non_null, require,
};
use crate::domain::Domain;
use crate::ep_type::either;
use crate::err_data::{ErrData, strerror};
use crate::errno;
use crate::lock::lock;
use crate::object::{Fid, FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

/// The depth for a size of 0 in `cq_open_ext`, as in the C provider.
const DEFAULT_EXT_SIZE: usize = 12288;

/// The table of a queue whose ring this process has not mapped.
static g_unmapped_ops: fi_ops_cq =
    table!(fi_ops_cq { strerror: strerror::<Cq>, ..fi_ops_cq::filled(table!(@slot reject_read)) });

#[repr(C)]
pub struct Cq {
    base: fid_cq,
    pub progress: ProgressSet,
    pub domain: Arc<Domain>,
    /// The size that the application asked for. This queue grows, but an adapter's CQ does not.
    pub size: usize,
    /// The adapter's queue, which direct endpoints share. The first to need it opens it.
    adapter_cq: Mutex<Option<Arc<dyn AdapterCq>>>,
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
            adapter_cq: Mutex::default(),
            is_signaled: AtomicBool::new(false),
            err_data: ErrData::new(domain.fabric.api_version()),
        })
    }

    /// Implements `cq_open_ext`: a queue whose ring the application polls, in its dmabuf if it has one.
    pub unsafe extern "C" fn open_with_ring(
        domain: Fid<Domain>,
        attr: Option<&fi_cq_attr>,
        efa_attr: Option<&fi_efa_cq_init_attr>,
        cq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        c_call(|| {
            let (domain, attr) = (domain.get("domain")?, non_null(attr, "attr")?);
            domain.check_gda()?;
            require(attr.wait_obj == FI_WAIT_NONE, FI_ENOSYS, "cq_open_ext takes FI_WAIT_NONE")?;
            let ext = non_null(efa_attr, "efa_cq_init_attr")?;
            check_flags(ext.flags, FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF)?;
            let mut ring = CqAttr::new(if attr.size == 0 { DEFAULT_EXT_SIZE } else { attr.size })
                .is_exported(true)
                .data_path_direct(domain.core.settings().use_data_path_direct);
            let mut this = Self::open(domain, Some(&mut fi_cq_attr { ..*attr }), context)?;
            if ext.flags != 0 {
                let fd = ext.fd.try_into().map_err(|_| fail(FI_EINVAL, "the fd is negative"))?;
                // SAFETY: `cq_open_ext` gives the dmabuf to the adapter until the queue is closed.
                ring.memory = Some(unsafe {
                    Memory::new(ext.buffer, ext.length as usize, Access::LOCAL_WRITE)
                        .with_dmabuf(fd, ext.offset)
                });
                if ext.buffer.is_null() {
                    this.base.ops = &g_unmapped_ops;
                }
            }
            cq.put(|| {
                let opened = domain.core.device().cq_open(&ring).map_err(Error::from)?;
                this.adapter_cq = Mutex::new(Some(opened));
                Ok(this.into_fid())
            })
        })
    }

    fn close(self: Arc<Self>) {}

    /// Returns the adapter's queue. If there is none yet, it is opened for an endpoint with `attr`,
    /// unless such an endpoint keeps a queue of its own.
    pub fn adapter_cq(&self, attr: &DirectAttr) -> Result<Option<Arc<dyn AdapterCq>>> {
        let (mut cq, domain) = (lock(&self.adapter_cq), &self.domain.core);
        if cq.is_none() && attr.is_zero_copy(domain) {
            let may_sleep = attr.may_sleep || self.progress.wait.waiter().is_some();
            let attr = attr.clone().cq_size(self.size).may_sleep(may_sleep).cq_attr(domain);
            *cq = Some(domain.device().cq_open(&attr).map_err(Error::from)?);
        }
        Ok(cq.clone())
    }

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

extern "C" fn reject_read() -> isize {
    const WHY: &str = "this process has not mapped the queue's ring: give cq_open_ext its address";
    c_call(|| Err(fail(FI_ENOSYS, WHY)))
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
