#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

mod adapter_attr;
mod addr;
#[allow(unsafe_code)]
mod cache;
mod caps;

mod device;
mod direct;
mod direct_port;
mod error;
#[cfg(feature = "fuzz")]
mod fuzz;
mod gda;
pub mod internal;
#[allow(unsafe_code)]
mod packet;
mod port;
mod qp;
mod rdma_batch;
#[allow(unsafe_code)]
mod registration;

mod rendezvous;
mod select;
mod setters;
pub mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod sink;
pub mod udp;
#[cfg(target_os = "linux")]
pub mod verbs;

pub use adapter_attr::{AdapterAttr, PciAddr};
pub use addr::{Addr, Gid};
pub use caps::Caps;
pub use device::{AddrHandle, Backend, Device, DeviceAttr, InOrder};
pub use efa_os::wait::WaitHandle;
pub use error::{Error, Fault, ParseError, PostError};
pub use gda::{
    AdapterCntr, AdapterCq, CntrAttr, CntrOps, Count, CqAttr, CqRing, DirectQueues, WorkRing,
};
pub use packet::{FillResult, Outgoing, Reader, Sge, Writer};
pub use port::AnyQp;
pub use qp::{Qp, QpAttr, QpKind, Remote, Route};
pub use rdma_batch::{RdmaBatch, Segment};
pub use registration::{Access, Interconnects, Memory, Registration};
pub use rendezvous::Rendezvous;
pub use select::{Selection, select};
pub use sink::{Origin, Sink};
