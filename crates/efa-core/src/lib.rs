#![doc = include_str!("../README.md")]

mod atomic;
mod av;
#[allow(unsafe_code)]
mod buf;
mod cntr;
mod completion;
mod completions;
mod cq;
mod cq_source;
mod desc;
mod direct;
mod domain;
mod error;
mod event_queue;
mod fabric;
#[allow(unsafe_code)]
mod inflight_bufs;
pub mod internal;
#[allow(unsafe_code)]
mod iov;
mod linger;
#[allow(unsafe_code)]
mod mr;
mod mr_cache;
mod mr_guard;
mod msg;
mod payload;
#[allow(unsafe_code)]
mod pinned;
#[allow(unsafe_code)]
mod region;
mod rma_iov;
mod settings;
mod unwind_guard;
mod waiter;
#[allow(unsafe_code)]
mod window;

pub use atomic::{Atomic, AtomicOp, Datatype, Element};
pub use av::{Av, FiAddr};
pub use buf::{Buf, SharedBuf};
pub use cntr::Cntr;
pub use completion::{Completion, CqEntry, Flags, Side};
pub use cq::{Binding, Cq};
pub use cq_source::CqSource;
pub use desc::{Desc, MemoryKind};
pub use direct::{DirectAttr, DirectEp, DirectLimits, RawDirectEp};
pub use domain::Domain;
pub use efa_device::{
    self as device, Access, Addr, Backend, Fault, ParseError, QpKind, Rendezvous, WaitHandle,
};
#[doc(hidden)]
pub use efa_os::wait::Notifier;
pub use error::{Error, PeerError, PostFailed};
pub use event_queue::{Event, EventQueue};
pub use fabric::Fabric;
pub use iov::{IOV_LIMIT, Iov};
pub use mr::Mr;
pub use msg::{Match, Msg};
pub use payload::{Destination, Payload, Source};
pub use rma_iov::RmaIov;
pub use settings::{Setting, Settings};
pub use waiter::Waiter;
pub use window::Window;
