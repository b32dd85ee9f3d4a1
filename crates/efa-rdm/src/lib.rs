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

pub use efa_core::*;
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
