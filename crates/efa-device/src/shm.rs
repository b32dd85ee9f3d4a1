//! Shared memory, for processes of one user on one host.
//!
//! Each direction of each pair has a ring, which the sender creates on connecting and passes over a
//! [`Link`](efa_os::ipc::Link). The link also carries wake-ups and shows a peer's end, until both
//! sides have changed to means that cost no descriptor for each ring: see `channel.rs`. Nothing has
//! a name in the file system and nothing is locked, so a process may be killed at any instruction.
//! `docs/reference/wire.md` describes the layout.
//!
//! ```
//! use efa_device::{Device, Outgoing, Qp, QpAttr, shm::ShmDevice};
//!
//! let device = ShmDevice::open()?;
//! let (mut a, b) = (device.qp_open(&QpAttr::default())?, device.qp_open(&QpAttr::default())?);
//! let route = a.route_alloc(&b.addr())?;
//! a.send(&route, Outgoing::new(5), |mut packet| packet.put(*b"hello"))?;
//! assert!(a.caps().finished_once_posted); // The packet is in the ring, and no completion follows.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod channel;
mod control;
mod device;
mod distance;
#[allow(unsafe_code)]
mod doorbell;
mod exit_watches;
mod inbound;
#[allow(unsafe_code)]
pub(crate) mod key_table;
mod link_timer;
#[cfg(all(test, loom))]
mod loom_tests;
mod outbound;
pub(crate) mod peer_memory;
pub(crate) mod qp;
#[allow(unsafe_code)]
mod ring;
mod ring_reader;
#[cfg(all(test, not(loom)))]
mod ring_tests;
pub(crate) mod ring_writer;
#[allow(unsafe_code)]
mod sync;

pub use device::ShmDevice;
pub(crate) use key_table::KeyTable;
pub(crate) use peer_memory::PeerMemory;
pub(crate) use qp::ShmQp;
pub(crate) use ring_writer::RingState;

use crate::Caps;

const CAPS: Caps = Caps {
    packet_size: ring::MAX_PACKET,
    ordered: true,
    finished_once_posted: true,
    names_sender: true,
    ignores_keys: false,
    send_immediate: false,
    rdma_read: false,
    rdma_write: false,
    unsolicited_write_recv: false,
    direct_qp: false,
    max_rdma_size: 0,
    version: 0,
};
