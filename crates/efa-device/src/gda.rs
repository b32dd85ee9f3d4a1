//! Queues that an adapter lends: their owner, such as a GPU, posts and polls by itself.

use std::any::Any;
use std::fmt;

use crate::{Addr, Error};

/// A completion queue that this library never polls.
pub trait GdaCq: Any + fmt::Debug + Send + Sync {
    /// Where its entries are.
    fn ring(&self) -> Result<CqRing, Error>;
}

/// A queue pair, ready to send, on which this library posts nothing.
pub trait GdaQp: fmt::Debug + Send + Sync {
    /// The address at which peers reach it.
    fn addr(&self) -> Addr;

    /// Its send queue and its receive queue.
    fn rings(&self) -> Result<(WorkRing, WorkRing), Error>;
}

/// A completion queue, as libefa describes it. The pointer lasts as long as the queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CqRing {
    /// Its entries. For a dmabuf that this process has not mapped, it is not to be followed.
    pub buffer: *mut u8,
    /// The bytes of each.
    pub entry_size: u32,
    /// How many there are.
    pub entries: u32,
}

/// A send or receive queue, as libefa describes it. The pointers last as long as the queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WorkRing {
    /// Its entries.
    pub buffer: *mut u8,
    /// The bytes of each.
    pub entry_size: u32,
    /// How many there are.
    pub entries: u32,
    /// The adapter's register for announcing new ones.
    pub doorbell: *mut u32,
    /// The most that one write to it may announce.
    pub max_batch: u32,
}

pub(crate) fn no_rings() -> Error {
    Error::Unsupported("only an EFA adapter has rings to lend".into())
}
