//! Endpoints with no protocol above the device: the `efa-direct` fabric, and datagram endpoints.
//!
//! A message is one packet, and a read or a write is the device's own RDMA.

#[allow(unsafe_code)]
mod direct_ep;
mod header;
mod peers;
mod qp_state;
mod raw_direct_ep;
mod rx;
mod tx;

pub use direct_ep::DirectEp;
use efa_device::{Caps, QpKind};
pub use raw_direct_ep::RawDirectEp;

/// The attributes of a direct endpoint. `None` means the domain's [`Settings`](crate::Settings).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectAttr {
    /// Reliable (SRD) or datagram (UD). An endpoint talks only to endpoints of its own kind.
    pub kind: QpKind,
    /// Each buffer of a send or a receive starts with [`DirectLimits::PREFIX_SIZE`] bytes that are
    /// not part of the message, but count in a receive's length (`FI_MSG_PREFIX`).
    pub has_prefix: bool,
    /// How many posted receives can be filled while the endpoint is not polled. If set, it is also
    /// the most receives that may be posted.
    pub rx_size: Option<usize>,
    /// How many writes with remote CQ data can arrive between polls; at least `FI_EFA_CQ_SIZE`.
    pub cq_size: Option<usize>,
    /// How often the device retries when the peer has no receive posted, before the operation fails
    /// with [`Fault::RNR`](crate::Fault::RNR). The default, 7, retries for ever.
    pub rnr_retry: u8,
    /// A peer's write with remote CQ data consumes a receive and completes with its context,
    /// leaving its buffer unchanged (`FI_RX_CQ_DATA`).
    pub writes_take_recv: bool,
    /// Whether writes with data consume no receive WQE, if [`Caps::unsolicited_write_recv`].
    pub unsolicited_write_recv: Option<bool>,
    /// Whether a wait sleeps rather than spins.
    pub may_sleep: bool,
}

impl Default for DirectAttr {
    fn default() -> Self {
        Self {
            kind: QpKind::Reliable,
            has_prefix: false,
            rx_size: None,
            cq_size: None,
            rnr_retry: 7,
            writes_take_recv: false,
            unsolicited_write_recv: None,
            may_sleep: false,
        }
    }
}

efa_device::setters!(DirectAttr {
    kind: QpKind,
    has_prefix: bool,
    rx_size: Option<usize>,
    cq_size: Option<usize>,
    rnr_retry: u8,
    writes_take_recv: bool,
    unsolicited_write_recv: Option<bool>,
    may_sleep: bool,
});

/// The size limits of a direct endpoint, in bytes. They do not count the prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirectLimits {
    /// The longest message.
    pub max_msg_size: usize,
    /// The longest message or write with [`Flags::INJECT`](crate::Flags::INJECT).
    pub inject_size: usize,
    /// The longest read or write. It is 0 unless the endpoint is reliable and the device has both.
    pub max_rma_size: usize,
}

impl DirectLimits {
    /// The size of the prefix that [`DirectAttr::has_prefix`] asks for.
    pub const PREFIX_SIZE: usize = 40;

    /// Returns the limits of this `kind` of endpoint on a device with `caps`.
    pub fn of(caps: &Caps, kind: QpKind) -> Self {
        let max_msg_size = caps.packet_size.saturating_sub(header::len(caps));
        let has_rma = kind == QpKind::Reliable && caps.rdma_read && caps.rdma_write;
        let max_rma_size = if has_rma { caps.max_rdma_size } else { 0 };
        Self { max_msg_size, inject_size: max_msg_size.min(4096), max_rma_size }
    }
}
