//! A memory region.

use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use efa_os::memory::ForkGuard;

use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::{efadv_mr_attr, ibv_mr};
use crate::{Pd, inlen, status, unsupported};

/// Memory to give to the device.
#[derive(Clone, Debug)]
pub struct Region {
    /// The virtual addresses, by which work requests name the memory.
    pub range: Range<usize>,
    /// The dmabuf's descriptor and the range's offset in it, if the memory is a dmabuf.
    pub dmabuf: Option<(i32, u64)>,
}

/// An `ibv_mr`. A work request that uses its keys after it is dropped completes with an error.
#[derive(Debug)]
pub struct Mr {
    handle: Handle<ibv_mr>,
    _fork_guard: Option<ForkGuard>,
    _pd: Arc<Pd>,
}

impl Mr {
    /// Registers `region` with the `IBV_ACCESS_*` flags `access`.
    ///
    /// # Safety
    /// While the result lives, what the device does to the memory under `access` breaks no
    /// reference.
    ///
    /// # Errors
    /// The driver's error: `ENOMEM` at a limit of locked memory or regions, `EFAULT` for a range
    /// that is not mapped for `access`, `EOPNOTSUPP` for an access or a kind of memory that it
    /// lacks.
    pub unsafe fn construct(pd: &Arc<Pd>, region: Region, access: u32) -> io::Result<Self> {
        let (verbs, Region { range, dmabuf }) = (verbs()?, region);
        let (at, len) = (ptr::with_exposed_provenance_mut(range.start), range.len());
        let (raw_pd, iova) = (pd.handle.raw, range.start as u64);
        let fork_guard = dmabuf.is_none().then(|| ForkGuard::construct(range)).flatten();
        // SAFETY: the caller allows the device this access, and the new region has no other owner.
        let handle = unsafe {
            let raw = match dmabuf {
                Some((fd, offset)) => {
                    (verbs.ibv_reg_dmabuf_mr)(raw_pd, offset, len, iova, fd, access)
                }
                None => (verbs.ibv_reg_mr_iova2)(raw_pd, at, len, iova, access),
            };
            Handle::construct(raw, verbs.ibv_dereg_mr)?
        };
        Ok(Self { handle, _fork_guard: fork_guard, _pd: pd.clone() })
    }

    /// Returns the lkey and the rkey.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: the region is live, and its keys never change.
        unsafe { ((*self.handle.raw).lkey, (*self.handle.raw).rkey) }
    }

    /// Returns the interconnects over which an EFA adapter reaches the memory.
    ///
    /// # Errors
    /// `EOPNOTSUPP` if libefa or the driver lacks `efadv_query_mr`.
    pub fn efa_attr(&self) -> io::Result<efadv_mr_attr> {
        let query = efa()?.efadv_query_mr.ok_or_else(unsupported)?;
        let mut attr = efadv_mr_attr::default();
        // SAFETY: the region is live, and libefa writes at most `inlen` bytes.
        status(unsafe { query(self.handle.raw, &raw mut attr, inlen(&attr)) }).map(|()| attr)
    }
}
