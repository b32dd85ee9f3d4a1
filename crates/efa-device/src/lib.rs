//! What an Elastic Fabric Adapter is to software, and devices that behave like one.
//!
//! A [`Device`] registers memory and opens queue pairs. A [`Qp`] moves packets reliably and in any
//! order, may refuse them, and may offer RDMA. A [`Port`] joins a network queue pair and a
//! shared-memory one under a single address, and is what a protocol engine drives.
//!
//! | Backend | For |
//! |---|---|
//! | `verbs` | EFA hardware, with the cargo feature `verbs` |
//! | [`shm`] | processes of one user on one host |
//! | [`udp`] | hosts without EFA, over any IP network |
//! | [`sim`] | tests: in one process, seeded, on a virtual clock |
//!
//! The feature needs libibverbs's development files and libclang. Build with `CMAKE=true` in the
//! environment, or `ibverbs-sys` needs CMake for a copy of rdma-core that goes unused.

mod adapter_attr;
mod addr;
mod any_qp;
#[cfg(feature = "conformance")]
#[doc(hidden)]
pub mod conformance;
#[allow(unsafe_code)]
mod copy;
mod device;
mod error;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod os;
#[allow(unsafe_code)]
mod packet;
mod port;
mod qp;
#[allow(unsafe_code)]
mod registration;
mod select;
mod setters;
pub mod shm;
pub mod sim;
pub mod udp;
#[cfg(all(feature = "verbs", target_os = "linux"))]
pub mod verbs;

pub use adapter_attr::{AdapterAttr, PciAddr};
pub use addr::{Addr, Gid};
pub use any_qp::{AnyQp, QpVisitor};
pub use device::{AddrHandle, Backend, Device, DeviceAttr};
pub use error::{Error, Fault, ParseError, Refusal};
pub use os::WaitHandle;
pub use packet::{Reader, Writer};
pub use port::Port;
pub use qp::{Caps, Filled, Origin, Outgoing, Qp, QpAttr, QpKind, Remote, Route, Sink};
pub use registration::{Access, Interconnects, Memory, Registration, Sge};
pub use select::{Selection, select};
