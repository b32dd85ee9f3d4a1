//! A completion queue for GPUDirect Async (GDA), *lent* to the program or its GPU to poll.

use std::sync::Arc;

use crate::device::{AdapterCq, CqAttr, CqRing, Memory};
use crate::{Domain, Error};

/// An adapter's completion queue, which this library never polls (`cq_open_ext`). It serves
/// [`LentEp`](crate::LentEp)s, which keep it alive.
#[derive(Debug)]
pub struct LentCq(pub(crate) Arc<dyn AdapterCq>);

impl LentCq {
    /// Opens a queue of at least `depth` entries in host memory. Nothing prevents an overrun.
    ///
    /// # Errors
    /// [`Error::Unsupported`] on a software device, or the adapter cannot create the queue.
    pub fn open(domain: &Domain, depth: usize) -> Result<Self, Error> {
        Ok(Self(domain.device().cq_open(&exported(domain, depth))?))
    }

    /// Opens a queue with its entries in a [dmabuf](Memory::with_dmabuf), which the adapter writes
    /// while the queue lives. The address of `memory` is null if this process has not mapped it.
    ///
    /// # Errors
    /// [`Error::Unsupported`] on a software device, or the adapter rejects the dmabuf.
    pub fn open_with(domain: &Domain, depth: usize, memory: Memory) -> Result<Self, Error> {
        Ok(Self(domain.device().cq_open(&exported(domain, depth).memory(memory))?))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Returns the address and size of the CQE ring (`query_cq`).
    ///
    /// # Errors
    /// [`Error::Unsupported`] if libefa cannot report them.
    pub fn ring(&self) -> Result<CqRing, Error> {
        Ok(self.0.export()?)
    }
}

fn exported(domain: &Domain, depth: usize) -> CqAttr {
    CqAttr::new(depth).is_exported(true).data_path_direct(domain.settings().use_data_path_direct)
}
