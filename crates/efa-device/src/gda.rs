//! An adapter's queues and counters that the application may drive or read by itself, often from a
//! GPU kernel: GPUDirect Async (GDA).

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{Error, Memory};

/// An adapter's completion queue, which any number of direct queue pairs may share.
pub trait AdapterCq: Any + fmt::Debug + Send + Sync {
    /// Returns the ring of CQEs. From now on the library takes CQEs from it only in a call that
    /// reads this queue's completions.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if libefa, the driver or the adapter does not expose it.
    fn export(&self) -> Result<CqRing, Error>;
}

/// How to open an [`AdapterCq`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CqAttr {
    /// The least number of entries. Unless the ring is the application's, the adapter's limit may
    /// lower it.
    pub depth: usize,
    /// The [dmabuf](Memory::with_dmabuf) that holds the ring. Its address is null if this process
    /// has not mapped it.
    pub memory: Option<Memory>,
    /// The ring is the application's from the start, as after [`AdapterCq::export`].
    pub is_exported: bool,
    /// The queue can wake a thread, unless it is exported or in a dmabuf.
    pub may_sleep: bool,
    /// The library reads the ring itself where it can, and not through libibverbs.
    pub data_path_direct: bool,
}

impl CqAttr {
    /// Describes a queue of `depth` entries in the driver's memory.
    pub fn new(depth: usize) -> Self {
        Self { depth, memory: None, is_exported: false, may_sleep: false, data_path_direct: true }
    }
}

crate::setters!(CqAttr {
    memory: Option<Memory>,
    is_exported: bool,
    may_sleep: bool,
    data_path_direct: bool,
});

/// A pair of counts that the adapter updates by itself, with no poll.
pub trait AdapterCntr: Any + fmt::Debug + Send + Sync {
    /// Returns a count.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if it is in a dmabuf that this process has not mapped.
    fn read(&self, count: Count) -> Result<u64, Error>;

    /// Sets a count.
    ///
    /// # Errors
    /// [`Error::Os`] if the driver refuses the value.
    fn set(&self, count: Count, value: u64) -> Result<(), Error>;

    /// Adds to a count.
    ///
    /// # Errors
    /// [`Error::Os`] if the driver refuses the amount.
    fn add(&self, count: Count, amount: u64) -> Result<(), Error>;
}

/// One of the two counts of an [`AdapterCntr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// The work requests that succeeded.
    Completions,
    /// The work requests that failed.
    Errors,
}

/// Where the counts of an [`AdapterCntr`] are. `None` leaves a count in the library's memory.
///
/// Each is 8 aligned bytes, which only the adapter may write while the counter lives. The address
/// of a [dmabuf](Memory::with_dmabuf) is null if this process has not mapped it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CntrAttr {
    /// The memory of [`Count::Completions`].
    pub completions: Option<Memory>,
    /// The memory of [`Count::Errors`].
    pub errors: Option<Memory>,
}

crate::setters!(CntrAttr { completions: Option<Memory>, errors: Option<Memory>, });

bitflags::bitflags! {
    /// The work requests that an [`AdapterCntr`] counts. The values are those of verbs.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CntrOps: u32 {
        /// Sends.
        const SEND = 1;
        /// Receives.
        const RECV = 1 << 1;
        /// RDMA reads.
        const READ = 1 << 2;
        /// Peers' RDMA reads.
        const REMOTE_READ = 1 << 3;
        /// RDMA writes.
        const WRITE = 1 << 4;
        /// Peers' RDMA writes, with or without immediate data.
        const REMOTE_WRITE = 1 << 5;
    }
}

/// The completion queues and counters of a direct queue pair.
///
/// One queue serves both directions if the other is `None`. With neither, the queue pair gets a
/// queue of its own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DirectQueues {
    /// The queue on which sends, reads and writes complete.
    pub tx_cq: Option<Arc<dyn AdapterCq>>,
    /// The queue on which receives, and peers' writes with immediate data, complete.
    pub rx_cq: Option<Arc<dyn AdapterCq>>,
    /// The counters, each with what it counts.
    pub cntrs: Vec<(Arc<dyn AdapterCntr>, CntrOps)>,
}

impl DirectQueues {
    /// Whether there is no queue and no counter.
    pub fn is_empty(&self) -> bool {
        self.tx_cq.is_none() && self.rx_cq.is_none() && self.cntrs.is_empty()
    }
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
    /// WQEs and their CQEs carry 64-bit request ids, and not only the low 16 bits.
    pub has_64_bit_req_id: bool,
}

pub(crate) fn no_rings() -> Error {
    Error::Unsupported("only an EFA adapter exposes its rings".into())
}
