//! An address handle: the adapter's entry for another adapter.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_ah, ibv_ah_attr};

use super::efadv::{AhAttr, inlen, libefa};
use super::{Owner, PORT, Pd, created, destroy, status};
use crate::Gid;

#[derive(Debug)]
pub struct Ah {
    raw: NonNull<ibv_ah>,
    owner: Owner,
    _pd: Arc<Pd>,
}

// SAFETY: a handle is only read, and may be destroyed from any thread.
unsafe impl Send for Ah {}
// SAFETY: likewise.
unsafe impl Sync for Ah {}

impl Ah {
    /// A handle for `to`, from the port's GID number `gid_index`.
    pub fn construct(pd: &Arc<Pd>, gid_index: u8, to: &Gid) -> io::Result<Self> {
        let mut attr = ibv_ah_attr { is_global: 1, port_num: PORT, ..Default::default() };
        (attr.grh.dgid.raw, attr.grh.sgid_index) = (*to, gid_index);
        // EFA ignores it; a device that routes by IP needs one.
        attr.grh.hop_limit = u8::MAX;
        // SAFETY: both pointers are valid.
        let raw = created(unsafe { sys::ibv_create_ah(pd.raw(), &mut attr) })?;
        Ok(Self { raw, owner: Owner::default(), _pd: pd.clone() })
    }

    /// What an EFA adapter calls it in completions.
    pub fn number(&self) -> io::Result<u16> {
        let (mut attr, query) = (AhAttr::default(), libefa()?.query_ah);
        // SAFETY: both pointers are valid, and the size is right.
        status(unsafe { query(self.raw(), &raw mut attr, inlen(&attr)) })?;
        Ok(attr.ahn)
    }

    #[inline(always)]
    pub(super) fn raw(&self) -> *mut ibv_ah {
        self.raw.as_ptr()
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: it is ours. A posted request holds its number, not its address.
        destroy("an address handle", self.owner, || unsafe { sys::ibv_destroy_ah(self.raw()) });
    }
}
