#![doc = include_str!("../README.md")]

#[cfg(doctest)]
#[doc = include_str!("../tests/misuse.md")]
mod misuse {}

mod cut;
mod endpoint;
mod engine;
#[allow(unsafe_code)]
mod ep;
mod fetch;
mod inflow;
mod lane;
mod limits;
mod matcher;
mod msg;
mod multi_recv;
mod notice;
mod outstanding;
mod peer;
mod peer_table;
mod pke_pool;
mod pool;
mod raw_ep;
mod rdma;
mod recv;
mod request;
mod rxe;
mod traffic;
mod txe;
mod whole;
#[forbid(unsafe_code)]
#[doc(hidden)]
pub mod wire;

pub use efa_core::{
    Access, Addr, Atomic, AtomicOp, Av, Backend, Binding, Buf, Cntr, Completion, Cq, CqEntry,
    CqSource, Datatype, Desc, Destination, DirectAttr, DirectEp, DirectLimits, Domain, Element,
    Error, Event, EventQueue, Fabric, Fault, FiAddr, Flags, IOV_LIMIT, Iov, Match, MemoryKind, Mr,
    Msg, ParseError, Payload, PeerError, PostFailed, QpKind, RawDirectEp, Rendezvous, RmaIov,
    Setting, Settings, SharedBuf, Side, Source, WaitHandle, Waiter, Window, device,
};
pub use endpoint::Endpoint;
pub use engine::Usage;
pub use ep::Ep;
pub use limits::{MIN_MULTI_RECV, atomic_size, inject_size};
pub use msg::{Claim, Envelope};
pub use notice::{Notice, NoticeKind};
pub use outstanding::{Awaited, Outstanding, PeerInfo, PeerState};
pub use raw_ep::{AtomicIovs, EpAttr, Peek, RawEp};
pub use traffic::{Subprotocol, Traffic, Volume, Volumes};
pub use wire::Features;
