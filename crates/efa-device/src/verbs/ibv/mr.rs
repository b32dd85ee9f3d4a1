//! A memory region.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use efa_os::memory::ForkGuard;
use ibverbs_sys::{self as sys, ibv_access_flags, ibv_mr};

use super::efadv::{MrAttr, inlen, libefa};
use super::{Owner, Pd, created, destroy, status, unsupported};
use crate::{Access, Interconnects, Memory};

#[derive(Debug)]
pub struct Mr {
    raw: NonNull<ibv_mr>,
    owner: Owner,
    _pin: Option<ForkGuard>,
    _pd: Arc<Pd>,
}

// SAFETY: a region is only read, and may be deregistered from any thread.
unsafe impl Send for Mr {}
// SAFETY: likewise.
unsafe impl Sync for Mr {}

impl Mr {
    /// Registers `memory` for `access`, which is at most its own. Peers name it by its addresses.
    pub fn construct(pd: &Arc<Pd>, memory: &Memory, access: Access) -> io::Result<Self> {
        let (range, flags) = (memory.range(), flags(access));
        let (at, len) = (ptr::with_exposed_provenance_mut(range.start), range.len());
        let iova = range.start as u64;
        let pin = memory.dmabuf().is_none().then(|| ForkGuard::construct(range)).flatten();
        // SAFETY: whoever made `memory` allows the device this access.
        let raw = created(unsafe {
            match memory.dmabuf() {
                Some((fd, offset)) => {
                    sys::ibv_reg_dmabuf_mr(pd.raw(), offset, len, iova, fd, flags as i32)
                }
                None => sys::ibv_reg_mr_iova2(pd.raw(), at, len, iova, flags),
            }
        })?;
        Ok(Self { raw, owner: Owner::default(), _pin: pin, _pd: pd.clone() })
    }

    /// The local key and the remote one.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: it is ours.
        let mr = unsafe { self.raw.as_ref() };
        (mr.lkey, mr.rkey)
    }

    pub fn interconnects(&self) -> io::Result<Interconnects> {
        let (mut attr, query) = (MrAttr::default(), libefa()?.query_mr.ok_or_else(unsupported)?);
        // SAFETY: both pointers are valid, and the size is right.
        status(unsafe { query(self.raw.as_ptr(), &raw mut attr, inlen(&attr)) })?;
        let id = |index| (attr.ic_id_validity >> index & 1 != 0).then(|| attr.ic_ids[index]);
        Ok(Interconnects { recv: id(0), rdma_read: id(1), rdma_recv: id(2) })
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: it is ours. A request that still names its keys fails.
        destroy("a memory region", self.owner, || unsafe { sys::ibv_dereg_mr(self.raw.as_ptr()) });
    }
}

fn flags(access: Access) -> u32 {
    [
        // Verbs allows no remote write without a local one.
        (Access::LOCAL_WRITE | Access::REMOTE_WRITE, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE),
        (Access::REMOTE_WRITE, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE),
        (Access::REMOTE_READ, ibv_access_flags::IBV_ACCESS_REMOTE_READ),
    ]
    .into_iter()
    .filter(|&(ours, _)| access.intersects(ours))
    .fold(0, |flags, (_, theirs)| flags | theirs.0)
}
