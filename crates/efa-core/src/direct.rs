//! Endpoints with no protocol above the device: the `efa-direct` fabric, and datagram endpoints.
//!
//! A message is one packet, and a read or a write is the device's own RDMA.

mod attr;
#[allow(unsafe_code)]
mod direct_ep;
mod header;
mod peers;
mod qp_state;
mod raw_direct_ep;
mod rx;
mod tx;

pub use attr::{DirectAttr, DirectLimits};
pub use direct_ep::DirectEp;
pub use raw_direct_ep::RawDirectEp;
