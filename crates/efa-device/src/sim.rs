//! A simulated network: in one process, seeded, and on a virtual clock.
//!
//! The module needs the cargo feature `sim`. It is as strict as EFA, and as unreliable as its
//! [`SimAttr`] asks. The same seed and the same calls give the same run, so a failure can be
//! replayed. Each poll moves the clock by a microsecond, so any polling loop makes progress, timers
//! included.
//!
//! ```
//! use efa_device::sim::{SimAttr, SimNet, Verdict};
//! use efa_device::{Outgoing, Qp, QpAttr};
//! use std::time::Duration;
//!
//! let net = SimNet::open(SimAttr::default().seed(7));
//! let mut a = net.device().qp_open(&QpAttr::default())?;
//! let b = net.device().qp_open(&QpAttr::default())?;
//! net.set_filter(|_from, _to, packet| match packet {
//!     b"slow" => Verdict::Delay(Duration::from_secs(60)),
//!     _ => Verdict::Deliver,
//! });
//!
//! let route = a.route_alloc(&b.addr())?;
//! let packet = Outgoing::new(4);
//! a.send(&route, packet, |mut bytes| bytes.put(*b"slow")).unwrap();
//! a.flush();
//! net.advance(Duration::from_secs(60)); // Now `b` has a packet to poll, and `a` a completion.
//! # Ok::<(), efa_device::Error>(())
//! ```

mod device;
mod mr;
mod net;
pub(crate) mod qp;
mod qp_state;
#[allow(unsafe_code)]
mod regions;
mod request;
mod world;

pub(crate) use device::SimDevice;
pub use net::{SimAttr, SimNet, Verdict};
pub(crate) use qp::SimQp;
