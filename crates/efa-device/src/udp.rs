//! SRD's service over UDP, for hosts without EFA. `docs/reference/wire.md` describes the protocol.
//!
//! The packets to each peer form a stream of bytes, which is cut into datagrams that fit the path.
//!
//! | Part | Job |
//! |---|---|
//! | `transport`, `peer` | the protocol, with no I/O and no clock |
//! | `outbox`, `flight`, `window`, `rtt`, `mtu` | sending: what is queued, what is lost, how much and how long |
//! | `inbox`, `receipts`, `backlog` | receiving: packets from bytes, acknowledgements, what waits for a poll |
//! | `socket`, `driver` | joining the protocol to a socket |
//! | `qp`, `keeper` | the owner's calls, and the thread that stands in when they stop |

mod backlog;
mod buffers;
mod burst;
mod device;
mod driver;
mod flight;
mod header;
mod iface;
mod inbox;
mod keeper;
mod mtu;
mod outbox;
mod peer;
pub(crate) mod qp;
mod receipts;
mod rtt;
mod socket;
#[allow(unsafe_code)]
mod tail;
pub(crate) mod transport;
mod window;

pub use device::{UdpAttr, UdpDevice};
pub(crate) use qp::UdpQp;

use crate::Caps;

const CAPS: Caps = Caps {
    // Four of them, with all their headers, fill the longest datagram.
    packet_size: 16_320,
    ordered: false,
    finished_once_posted: false,
    names_sender: true,
    ignores_keys: true,
    send_immediate: false,
    rdma_read: false,
    rdma_write: false,
    unsolicited_write_recv: false,
    max_rdma_size: 0,
    version: 0,
};

/// A time, or a length of it.
type Nanos = u64;
const MICROSECOND: Nanos = 1000;
const MILLISECOND: Nanos = 1000 * MICROSECOND;
const SECOND: Nanos = 1000 * MILLISECOND;
const NEVER: Nanos = Nanos::MAX;
