//! An address handle: the adapter's entry for a remote adapter.

use std::io;
use std::sync::Arc;

use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::{efadv_ah_attr, ibv_ah, ibv_ah_attr};
use crate::{PORT, Pd, inlen, status};

/// An `ibv_ah`. A posted WQE holds its number, not its address, so it may be dropped at any time.
#[derive(Debug)]
pub struct Ah {
    pub(crate) handle: Handle<ibv_ah>,
    _pd: Arc<Pd>,
}

impl Ah {
    /// Creates a handle for the GID `to`, from the port's GID at `gid_index`.
    ///
    /// # Errors
    /// The error of `ibv_create_ah`: `ENOMEM` if the table is full, `EINVAL` for an unusable GID.
    pub fn construct(pd: &Arc<Pd>, gid_index: u8, to: &[u8; 16]) -> io::Result<Self> {
        let mut attr = ibv_ah_attr { is_global: 1, port_num: PORT, ..Default::default() };
        // EFA ignores the hop limit, but a device that routes by IP needs one.
        (attr.grh.dgid, attr.grh.sgid_index, attr.grh.hop_limit) = (*to, gid_index, u8::MAX);
        let (create, destroy) = verbs().map(|it| (it.ibv_create_ah, it.ibv_destroy_ah))?;
        // SAFETY: the domain is live, and the new handle has no other owner.
        let handle = unsafe { Handle::construct(create(pd.handle.raw, &mut attr), destroy) }?;
        Ok(Self { handle, _pd: pd.clone() })
    }

    /// Returns the number (AHN) by which an EFA adapter's CQEs name the remote adapter.
    ///
    /// # Errors
    /// libefa is not loaded, or the device is not an EFA adapter.
    pub fn number(&self) -> io::Result<u16> {
        let mut attr = efadv_ah_attr::default();
        // SAFETY: the handle is live, and libefa writes at most `inlen` bytes.
        status(unsafe { (efa()?.efadv_query_ah)(self.handle.raw, &raw mut attr, inlen(&attr)) })?;
        Ok(attr.ahn)
    }
}
