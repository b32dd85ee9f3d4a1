//! How a direct endpoint is opened, and what it can then do.

use efa_device::{Caps, QpKind};

use super::header;

/// How to open a direct endpoint. What is `None` comes from the domain's
/// [`Settings`](crate::Settings).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectAttr {
    /// Reliable, or datagrams. An endpoint talks only to others of its kind.
    pub kind: QpKind,
    /// Each buffer of a send or a receive starts with [`DirectLimits::PREFIX_SIZE`] bytes that are
    /// not part of the message, but count in a receive's length (`FI_MSG_PREFIX`).
    pub has_prefix: bool,
    /// For how many posted receives messages on_message while it is not polled. If this is set, it is also
    /// how many may be posted before one is refused.
    pub rx_size: Option<usize>,
    /// How many of peers' writes with data it takes while it is not polled. It takes no fewer than the
    /// settings say.
    pub cq_size: Option<usize>,
    /// How often the device retries while a peer has no room, before the operation fails with
    /// [`Fault::RNR`](crate::Fault::RNR). The default, 7, is for ever.
    pub rnr_retry: u8,
    /// A peer's write with data uses up a receive, and completes with its context, leaving its
    /// buffer as it was (`FI_RX_CQ_DATA`).
    pub writes_take_recv: bool,
    /// See [`Caps::unsolicited_write_recv`].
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

/// The longest operations of a direct endpoint. No prefix is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirectLimits {
    /// A message.
    pub max_msg_size: usize,
    /// A message or a write with [`Flags::INJECT`](crate::Flags::INJECT).
    pub inject_size: usize,
    /// A read or a write. It is 0 if there are none, as on a device that lacks either.
    pub max_rma_size: usize,
}

impl DirectLimits {
    /// See [`DirectAttr::has_prefix`].
    pub const PREFIX_SIZE: usize = 40;

    /// Those of this `kind` of endpoint on a device with these capabilities.
    pub fn of(caps: &Caps, kind: QpKind) -> Self {
        let max_msg_size = caps.packet_size.saturating_sub(header::len(caps));
        let has_rma = kind == QpKind::Reliable && caps.rdma_read && caps.rdma_write;
        let max_rma_size = if has_rma { caps.max_rdma_size } else { 0 };
        Self { max_msg_size, inject_size: max_msg_size.min(4096), max_rma_size }
    }
}
