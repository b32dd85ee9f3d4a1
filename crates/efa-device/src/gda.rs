//! GPUDirect Async (GDA): queues whose rings the application, often a GPU kernel, drives directly.

use std::any::Any;
use std::fmt;

use crate::{Addr, Error};

/// A completion queue that this library never polls.
pub trait GdaCq: Any + fmt::Debug + Send + Sync {
    /// Returns the ring of CQEs.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if libefa, the driver or the adapter does not expose it.
    fn ring(&self) -> Result<CqRing, Error>;
}

/// A queue pair, ready to send, on which this library posts nothing.
pub trait GdaQp: fmt::Debug + Send + Sync {
    /// Returns the address at which peers reach the queue pair.
    fn addr(&self) -> Addr;

    /// Returns the rings of the send queue and of the receive queue.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if libefa, the driver or the adapter does not expose them.
    fn rings(&self) -> Result<(WorkRing, WorkRing), Error>;
}

/// A completion queue, as libefa describes it. The pointer lasts as long as the queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CqRing {
    /// The first CQE. Do not dereference it for a dmabuf that this process has not mapped.
    pub buffer: *mut u8,
    /// The size of an entry in bytes.
    pub entry_size: u32,
    /// The number of entries.
    pub entries: u32,
}

/// A send or receive queue, as libefa describes it. The pointers last as long as the queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WorkRing {
    /// The first WQE.
    pub buffer: *mut u8,
    /// The size of an entry in bytes.
    pub entry_size: u32,
    /// The number of entries.
    pub entries: u32,
    /// The doorbell register, which announces new WQEs to the adapter.
    pub doorbell: *mut u32,
    /// The most WQEs that one write to the doorbell may announce.
    pub max_batch: u32,
}

pub(crate) fn no_rings() -> Error {
    Error::Unsupported("only an EFA adapter exposes its rings".into())
}
