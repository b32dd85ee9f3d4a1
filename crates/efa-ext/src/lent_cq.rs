//! A completion queue that its owner polls.

use std::sync::Arc;

use crate::device::{self, CqRing, Memory};
use crate::{Domain, Error};

/// An adapter's completion queue, which this library never polls (`cq_open_ext`). It serves
/// [`LentEp`](crate::LentEp)s, which keep it alive.
#[derive(Debug)]
pub struct LentCq(pub(crate) Arc<dyn device::GdaCq>);

impl LentCq {
    /// Opens one of at least `depth` entries, in host memory. Nothing keeps it from overrunning.
    ///
    /// [`Error::Unsupported`] on a software device.
    pub fn open(domain: &Domain, depth: usize) -> Result<Self, Error> {
        Ok(Self(domain.device().gda_cq_open(depth, None)?))
    }

    /// The same, with its entries in a [dmabuf](Memory::with_dmabuf), which the adapter writes for
    /// as long as the queue lives. The address of `memory` is null if this process has not mapped it.
    pub fn open_with(domain: &Domain, depth: usize, memory: Memory) -> Result<Self, Error> {
        Ok(Self(domain.device().gda_cq_open(depth, Some(memory))?))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Where its entries are (`query_cq`). [`Error::Unsupported`] if libefa does not say.
    pub fn ring(&self) -> Result<CqRing, Error> {
        Ok(self.0.ring()?)
    }
}
