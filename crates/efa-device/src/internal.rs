//! What the other efa-rs crates need from this one. It has no stability promise.
//!
//! An endpoint owns a [`Port`]: a queue pair on its device, and a shared-memory one for peers on
//! the same host. A fast path asks the port for a backend's own queue pair type, so that the
//! backend is chosen once for an operation and its calls are inlined.
//!
//! ```
//! use efa_device::internal::Port;
//! use efa_device::{Backend, QpAttr, udp::UdpAttr};
//!
//! let device = efa_device::select(Some(Backend::Udp), &[], &UdpAttr::default())?.devices.remove(0);
//! let mut port = Port::open(device, &QpAttr::default(), true)?;
//! let route = port.route_alloc(&port.addr())?;
//! assert_eq!(port.backend(&route), Backend::Shm); // The peer is on this host.
//! # Ok::<(), efa_device::Error>(())
//! ```

pub use crate::direct::{Arrival, DirectSink, Done, Reading, Report, Request, Work};
pub use crate::direct_port::DirectPort;
pub use crate::port::Port;
pub use crate::port::QpVisitor;
pub use crate::shm::key_table::KeyTable;
pub use crate::shm::peer_memory::{Denial, Mapped, PeerMemory};
pub use crate::shm::qp::ShmQp;
pub use crate::shm::ring_writer::RingState;
#[cfg(feature = "sim")]
pub use crate::sim::qp::SimQp;
pub use crate::udp::qp::UdpQp;
#[cfg(target_os = "linux")]
pub use crate::verbs::{direct_qp::DirectQp, qp::VerbsQp};
#[cfg(feature = "fuzz")]
pub use crate::{
    fuzz::Choices, shm::qp::fuzz::fuzz as shm_fuzz, udp::transport::fuzz::fuzz as udp_fuzz,
};
