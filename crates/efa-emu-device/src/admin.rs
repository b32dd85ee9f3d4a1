//! The commands that the driver in each process sends to the device.
//!
//! The answer to each is an error number, or the value and the descriptors that its variant names.
//! Numbers such as states, masks and access flags are those of the uverbs ABI.

mod channel;

use efa_emu::{AdapterSpec, Failure};
use serde::{Deserialize, Serialize};

pub use channel::{Channel, address};

/// Raised with every change to this module or to [`Pins`](crate::Pins).
pub const VERSION: u32 = 1;

/// The start of a context's file, which the adapter's index follows as one byte.
pub const CONTEXT_MAGIC: [u8; 15] = *b"efa-emu context";

/// The adapter may write the region for this process's requests.
pub const ACCESS_LOCAL_WRITE: u32 = 1;
/// Peers may write the region.
pub const ACCESS_REMOTE_WRITE: u32 = 2;
/// Peers may read the region.
pub const ACCESS_REMOTE_READ: u32 = 4;

/// A command from a process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Fails with `EPROTO` unless the device has this [`VERSION`].
    Version(u32),
    /// Takes the process's memory, its standard error, its pins, and any capture file.
    Attach(ProcessAttr),
    /// Opens the adapter with this index. Returns the context's file, which holds its rings.
    Open(u8),
    /// Returns the descriptor for asynchronous events of the context whose file has this inode
    /// number. Closing that descriptor closes the context.
    AsyncEventAlloc(u64),
    /// A command for the context whose file has this inode number.
    Verb(u64, Verb),
    /// Finishes all posted requests that can be. Returns the process's counts, as text.
    Quiesce,
}

/// A command for an open adapter. One that creates an object returns its handle, unless it says
/// otherwise.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Verb {
    PdAlloc,
    PdRelease(u32),
    /// The handle is also the address handle's number.
    AhAlloc {
        pd: u32,
        gid: [u8; 16],
    },
    AhRelease(u32),
    /// The handle is also both keys.
    MrAlloc {
        pd: u32,
        access: u32,
        iova: u64,
        memory: Memory,
    },
    MrRelease(u32),
    /// Returns whether the region is in a dmabuf.
    MrQuery(u32),
    /// Takes the write end of the channel after any dmabuf. Returns a [`CqInfo`].
    CqOpen(CqAttr),
    /// Returns how many events the process has read.
    CqClose(u32),
    /// Returns a [`QpInfo`].
    QpOpen(QpAttr),
    QpModify {
        qp: u32,
        mask: u32,
        values: QpValues,
    },
    /// Returns the [`QpAttr`] and the [`QpValues`].
    QpQuery(u32),
    QpAttach {
        qp: u32,
        cntr: u32,
        ops: u32,
    },
    QpClose(u32),
    /// The memory of the count of successes, and of errors.
    CntrOpen([Memory; 2]),
    CntrModify {
        cntr: u32,
        is_error: bool,
        is_add: bool,
        value: u64,
    },
    CntrClose(u32),
}

/// The options of a process that concern the device.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ProcessAttr {
    pub pid: u32,
    pub spec: AdapterSpec,
    pub host: u32,
    pub reorder: Option<u64>,
    pub rnr: f64,
    pub fail: Option<Failure>,
    pub power_off: bool,
}

/// Memory that the adapter is to reach.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Memory {
    /// `at` is an offset in the command's next descriptor, and not an address in the process.
    pub is_dmabuf: bool,
    /// Where it starts.
    pub at: u64,
    /// Its length in bytes.
    pub len: u64,
}

/// How to create a completion queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct CqAttr {
    /// The number of entries in each of its rings.
    pub entries: u32,
    /// The bytes of a CQE.
    pub entry_len: u32,
    /// CQEs give the GID of a sender that has no address handle.
    pub with_sgid: bool,
    /// What an event on the completion channel consists of, if there is a channel.
    pub event: Option<u64>,
    /// The rings' memory, unless the device is to allocate it.
    pub memory: Option<Memory>,
}

/// A new completion queue. An offset is where to map the context's file.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct CqInfo {
    pub handle: u32,
    pub ring_offset: u64,
    pub ring_len: u64,
    pub doorbell_offset: Option<u64>,
}

/// How to create a queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct QpAttr {
    pub pd: u32,
    pub send_cq: u32,
    pub recv_cq: u32,
    pub is_srd: bool,
    pub unsolicited_write_recv: bool,
    pub req_id_64: bool,
    pub service_level: u8,
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
    pub sq_bytes: u32,
    pub rq_bytes: u32,
}

/// A new queue pair. An offset is where to map the context's file.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct QpInfo {
    /// Also the queue pair's number.
    pub handle: u32,
    pub sq_offset: u64,
    pub sq_doorbell_offset: u64,
    pub rq_offset: u64,
    pub rq_len: u64,
    pub rq_doorbell_offset: u64,
    pub send_sub_cq: u16,
    pub recv_sub_cq: u16,
}

/// What `ibv_modify_qp` sets.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct QpValues {
    pub state: u8,
    pub qkey: u32,
    pub sq_psn: u32,
    pub rnr_retry: u8,
    pub port: u8,
    pub pkey_index: u16,
}
