//! The service of SRD over UDP, for hosts without EFA. `docs/reference/wire.md` has the protocol.
//!
//! The packets to each peer form a byte stream, which is cut into datagrams that fit the path. A
//! progress thread acknowledges and retransmits while the application does not poll.
//!
//! ```
//! use efa_device::udp::{UdpAttr, UdpDevice};
//! use efa_device::{Device, Outgoing, Qp, QpAttr};
//!
//! let device = UdpDevice::open(&UdpAttr::default())?; // On loopback.
//! let (mut a, b) = (device.qp_open(&QpAttr::default())?, device.qp_open(&QpAttr::default())?);
//! let route = a.route_alloc(&b.addr())?;
//! a.send(&route, Outgoing::new(5), |mut packet| packet.put(*b"hello"))?;
//! a.flush();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// `transport` and `peer` are the protocol, with no I/O and no clock. They send with `send_stream`,
// `recovery`, `window`, `rtt` and `mtu`, and receive with `run`, `recv_stream`, `ack_state` and
// `backlog`. `driver` joins them to a `socket`, and is called by `qp` and by `progress_thread`.
mod ack_state;
mod backlog;
mod buffers;
mod burst;
mod device;
mod driver;
mod header;
mod iface;
mod mtu;
mod peer;
mod progress_thread;
pub(crate) mod qp;
mod recovery;
mod recv_stream;
mod rtt;
mod run;
mod send_stream;
mod socket;
#[allow(unsafe_code)]
mod tail;
pub(crate) mod transport;
mod window;

pub use device::{UdpAttr, UdpDevice};
pub(crate) use qp::UdpQp;

use crate::Caps;

const CAPS: Caps = Caps {
    // Four packets, with all their headers, fill the longest datagram.
    packet_size: 16_320,
    ordered: false,
    finished_once_posted: false,
    names_sender: true,
    ignores_keys: true,
    send_immediate: false,
    rdma_read: false,
    rdma_write: false,
    unsolicited_write_recv: false,
    direct_qp: false,
    max_rdma_size: 0,
    version: 0,
};

/// A point in time or a duration, in nanoseconds.
type Nanos = u64;
const MICROSECOND: Nanos = 1000;
const MILLISECOND: Nanos = 1000 * MICROSECOND;
const SECOND: Nanos = 1000 * MILLISECOND;
const NEVER: Nanos = Nanos::MAX;
