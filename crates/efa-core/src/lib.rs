#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

mod atomic;
mod av;
mod cntr;
mod completions;
mod cq;
mod direct;
mod domain;
mod error;
mod event_queue;
mod fabric;
pub mod internal;
#[allow(unsafe_code)]
mod mem;
#[allow(unsafe_code)]
mod op;
mod raw_endpoint;
#[allow(unsafe_code)]
mod safe;
mod settings;
mod unwind_guard;
mod waiter;

pub use atomic::{Atomic, AtomicOp, Datatype, Element};
pub use av::{Av, FiAddr};
pub use bytemuck::Pod;
pub use cntr::Cntr;
pub use completions::{CqEntry, Side};
pub use cq::{Binding, Cq, CqSource};
pub use direct::{DirectAttr, DirectEp, DirectLimits, RawDirectEp};
pub use domain::Domain;
pub use efa_device::{
    self as device, Access, Addr, Backend, Fault, ParseError, QpKind, Rendezvous, Segment,
    WaitHandle,
};
pub use error::{Error, PeerError, PostFailed};
pub use event_queue::{Event, EventQueue};
pub use fabric::Fabric;
pub use mem::buf::{Buf, SharedBuf};
pub use mem::hmem::{HmemP2p, HmemPath};
pub use mem::kind::MemoryKind;
pub use mem::memory::{DeviceMemory, Memory};
pub use mem::mr::Mr;
pub use mem::part::{Part, PartMut};
pub use mem::region::{Keys, Region};
pub use mem::window::Window;
pub use op::{Desc, Flags, IOV_LIMIT, Iov, Match, Msg, RmaIov};
pub use safe::payload::{Completion, Destination, Payload, Source};
pub use settings::{Setting, Settings};
pub use waiter::Waiter;
