#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

#[cfg(feature = "tokio")]
mod async_ep;
mod av_ops;
#[cfg(feature = "tokio")]
mod engine;
mod ep_ops;
mod hw_cntr;
mod layout;
mod lent_cq;
mod lent_ep;
mod place;
mod provider_ops;
#[allow(unsafe_code)]
mod rail_mr;
mod rail_names;
#[allow(unsafe_code)]
mod rails;
mod raw_rails;
mod validate;

#[cfg(feature = "tokio")]
pub use async_ep::{AsyncEp, Driven, Room};
pub use av_ops::AvOps;
pub use efa_core::Segment;
pub use efa_rdm::{
    Access, Addr, Atomic, AtomicIovs, AtomicOp, Av, Awaited, Backend, Binding, Buf, Claim, Cntr,
    Completion, Cq, CqEntry, CqSource, Datatype, Desc, Destination, DeviceMemory, DirectAttr,
    DirectEp, DirectLimits, Domain, Element, Endpoint, Envelope, Ep, EpAttr, Error, Event,
    EventQueue, Fabric, Fault, Features, FiAddr, Flags, HmemP2p, HmemPath, IOV_LIMIT, Iov, Keys,
    MIN_MULTI_RECV, Match, Memory, MemoryKind, Mr, Msg, Outstanding, ParseError, Part, PartMut,
    Payload, Peek, PeerError, PeerInfo, PeerState, Pod, PostFailed, QpKind, RawDirectEp, RawEp,
    Region, Rendezvous, RmaIov, Setting, Settings, SharedBuf, Side, Source, Subprotocol, Traffic,
    Usage, Volume, Volumes, WaitHandle, Waiter, Window, atomic_size, device, inject_size,
};
#[cfg(feature = "tokio")]
pub use engine::{
    Counters, Descriptor, Driver, Engine, EngineAttr, EngineStats, Grant, Message, Peer, PeerStats,
    RailStats, Request, Transfer,
};
pub use ep_ops::{EpOps, Stats};
pub use hw_cntr::HwCntr;
pub use layout::Layout;
pub use lent_cq::LentCq;
pub use lent_ep::LentEp;
pub use place::Place;
pub use provider_ops::{FeatureOps, GdaOps, MrOps, Target};
pub use rail_mr::RailMr;
pub use rail_names::{MAX_RAILS, RailAddr, RailDesc};
pub use rails::Rails;
pub use raw_rails::RawRails;
