//! A completion counter, which rdma-core has from release 65 on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;
use std::{io, ptr};

use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::*;
use crate::{Context, Region, inlen, status, unsupported};

/// An `ibv_comp_cntr`: a count of successful work requests, and one of failed ones.
///
/// Drop it after the queue pairs that it is attached to, or it leaks.
#[derive(Debug)]
pub struct CompCntr {
    pub(crate) handle: Handle<ibv_comp_cntr>,
    _context: Arc<Context>,
}

impl CompCntr {
    /// Returns whether libibverbs and libefa have counters.
    pub fn is_in_rdma_core() -> bool {
        efa().is_ok_and(|efa| efa.efadv_create_comp_cntr.is_some())
            && verbs().is_ok_and(|verbs| verbs._ibv_query_comp_cntr_caps.is_some())
    }

    /// Returns the limits of a device's counters, which are 0 if it or rdma-core has none.
    pub fn caps(context: &Context) -> ibv_comp_cntr_caps {
        let mut caps = ibv_comp_cntr_caps::default();
        let query = verbs().ok().and_then(|verbs| verbs._ibv_query_comp_cntr_caps);
        // SAFETY: the context is open, and libibverbs writes at most the given size.
        let ask = |query: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            query(context.0.raw, &raw mut caps, size_of::<ibv_comp_cntr_caps>())
        };
        if query.map(ask) == Some(0) && Self::is_in_rdma_core() { caps } else { Default::default() }
    }

    /// Creates a counter at zero. A count with no region is in libefa's memory.
    ///
    /// # Safety
    /// The device may write the first 8 bytes of each region while the counter lives. Unless their
    /// address is 0, they are aligned and stay readable there.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more counters, `EOPNOTSUPP` if it or rdma-core has none.
    pub unsafe fn construct(
        context: &Arc<Context>,
        completions: Option<Region>,
        errors: Option<Region>,
    ) -> io::Result<Self> {
        let functions = efa()?.efadv_create_comp_cntr.zip(verbs()?.ibv_destroy_comp_cntr);
        let (create, destroy) = functions.ok_or_else(unsupported)?;
        let mut efa_attr = efadv_comp_cntr_init_attr {
            flags: completions.as_ref().map_or(0, |_| EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM)
                | errors.as_ref().map_or(0, |_| EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM),
            comp_cntr_ext_mem: completions.map(location).unwrap_or_default(),
            err_cntr_ext_mem: errors.map(location).unwrap_or_default(),
            ..Default::default()
        };
        // Zeros ask for a count of work requests.
        let mut attr = ibv_comp_cntr_init_attr::default();
        // SAFETY: the context is open, libefa reads `inlen` bytes, and the counter has no other owner.
        let handle = unsafe {
            let raw = create(context.0.raw, &raw mut attr, &raw mut efa_attr, inlen(&efa_attr));
            Handle::construct(raw, destroy)
        }?;
        Ok(Self { handle, _context: context.clone() })
    }

    /// Returns the count of errors or of successes, unless this process has not mapped it.
    pub fn read(&self, is_errors: bool) -> Option<u64> {
        let (verbs, mut value) = (verbs().ok()?, 0);
        let read = if is_errors { verbs.ibv_read_err_comp_cntr } else { verbs.ibv_read_comp_cntr }?;
        // SAFETY: the counter is live, and `construct` requires its memory to be readable.
        let code = unsafe { read(self.handle.raw, &raw mut value) };
        // The caller may go on to read the bytes that were counted.
        fence(Acquire);
        (code == 0).then_some(value)
    }

    /// Sets the count of errors or of successes.
    ///
    /// # Errors
    /// The error of `ibv_set_comp_cntr`.
    pub fn set(&self, is_errors: bool, value: u64) -> io::Result<()> {
        let set =
            if is_errors { verbs()?.ibv_set_err_comp_cntr } else { verbs()?.ibv_set_comp_cntr };
        // SAFETY: the counter is live.
        status(unsafe { set.ok_or_else(unsupported)?(self.handle.raw, value) })
    }

    /// Adds to the count of errors or of successes.
    ///
    /// # Errors
    /// The error of `ibv_inc_comp_cntr`.
    pub fn add(&self, is_errors: bool, amount: u64) -> io::Result<()> {
        let add =
            if is_errors { verbs()?.ibv_inc_err_comp_cntr } else { verbs()?.ibv_inc_comp_cntr };
        // SAFETY: the counter is live.
        status(unsafe { add.ok_or_else(unsupported)?(self.handle.raw, amount) })
    }

    /// Makes the counter count the `IBV_QP_ATTACH_COMP_CNTR_OP_*` of a queue pair in the state RESET.
    pub(crate) fn attach(&self, qp: &Handle<ibv_qp_ex>, op_mask: u32) -> io::Result<()> {
        let attach = verbs()?.ibv_qp_attach_comp_cntr.ok_or_else(unsupported)?;
        let mut attr = ibv_qp_attach_comp_cntr_attr { comp_mask: 0, op_mask };
        // SAFETY: both objects are live.
        status(unsafe { attach(qp.raw, self.handle.raw, &raw mut attr) })
    }
}

fn location(Region { range, dmabuf }: Region) -> efadv_memory_location {
    let ptr = ptr::with_exposed_provenance_mut(range.start);
    let (kind, (fd, offset)) = match dmabuf {
        Some(dmabuf) => (EFADV_MEMORY_LOCATION_DMABUF, dmabuf),
        None => (EFADV_MEMORY_LOCATION_VA, (0, 0)),
    };
    efadv_memory_location { ptr, offset, fd, r#type: kind, ..Default::default() }
}
