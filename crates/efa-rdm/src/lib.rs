//! Reliable tagged messages over EFA's RDM protocol v4.
//!
//! Start with [`Ep`], the safe endpoint. [`RawEp`] is the same endpoint with libfabric's contract
//! for buffers, and [`wire`] is the packet codec. `examples/pingpong.rs` is a whole program.

mod engine;
#[allow(unsafe_code)]
mod ep;
mod fetch;
mod lane;
mod matcher;
mod msg;
mod peer;
mod peer_table;
mod pke_pool;
mod pool;
mod raw_ep;
mod recv;
mod request;
mod rxe;
mod txe;
#[forbid(unsafe_code)]
pub mod wire;

pub use efa_core::*;
pub use engine::Usage;
pub use ep::Ep;
pub use msg::{Claim, Envelope, Match, Msg};
pub use raw_ep::{EpAttr, Peek, RawEp, inject_size};
