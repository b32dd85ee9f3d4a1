#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

#[cfg(doctest)]
#[doc = include_str!("../tests/misuse.md")]
mod misuse {}

mod base_ep;
mod endpoint;
mod engine;
#[allow(unsafe_code)]
mod ep;
mod fast_path;
mod hmem;
pub mod internal;
mod limits;
mod matching;
mod outstanding;
mod peer;
mod pke_pool;
mod pool;
mod proto;
mod raw_ep;
mod reassembly;
mod recovery;
mod reorder_buffer;
mod rx;
mod scheduler;
mod traffic;
mod tx;
#[forbid(unsafe_code)]
pub mod wire;
mod work_request;

pub use efa_core::{
    Access, Addr, Atomic, AtomicOp, Av, Backend, Binding, Buf, Cntr, Completion, Cq, CqEntry,
    CqSource, Datatype, Desc, Destination, DeviceMemory, DirectAttr, DirectEp, DirectLimits,
    Domain, Element, Error, Event, EventQueue, Fabric, Fault, FiAddr, Flags, HmemP2p, HmemPath,
    IOV_LIMIT, Iov, Keys, Match, Memory, MemoryKind, Mr, Msg, ParseError, Part, PartMut, Payload,
    PeerError, Pod, PostFailed, QpKind, RawDirectEp, Region, Rendezvous, RmaIov, Setting, Settings,
    SharedBuf, Side, Source, WaitHandle, Waiter, Window, device,
};
pub use endpoint::Endpoint;

pub use ep::Ep;
pub use limits::{MIN_MULTI_RECV, atomic_size, inject_size};
pub use matching::{Claim, Envelope};

pub use outstanding::{Awaited, Outstanding, PeerInfo, PeerState, Usage};
pub use raw_ep::{AtomicIovs, EpAttr, Peek, RawEp};
pub use traffic::{Subprotocol, Traffic, Volume, Volumes};
pub use wire::Features;
