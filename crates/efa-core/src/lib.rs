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
pub use completions::{Completions, Expectation};
pub use cq::{Binding, Cq};
pub use cq_source::CqSource;
pub use desc::{Desc, MemoryKind};
pub use direct::{DirectAttr, DirectEp, DirectLimits, RawDirectEp};
pub use domain::Domain;
#[doc(hidden)]
pub use efa_device::os::Notifier;
pub use efa_device::{
    self as device, Access, Addr, Backend, Fault, ParseError, QpKind, Rendezvous, WaitHandle,
};
pub use error::{Error, PeerError, PostFailed};
pub use event_queue::{Event, EventQueue};
pub use fabric::Fabric;
pub use inflight_bufs::InflightBufs;
pub use iov::{IOV_LIMIT, Iov, IovList, Iovs};
pub use linger::Linger;
pub use mr::Mr;
pub use mr_guard::MrGuard;
pub use msg::{Match, Msg};
pub use payload::{Destination, Payload, Source};
pub use pinned::Pinned;
pub use rma_iov::RmaIov;
pub use settings::{Setting, Settings, parse_size, parse_time};
pub use unwind_guard::on_unwind;
pub use waiter::Waiter;
pub use window::Window;
