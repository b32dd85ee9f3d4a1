//! Endpoints with no protocol above the device: the `efa-direct` fabric, and datagram endpoints.
//!
//! A message is one packet, and a read or a write is the device's own RDMA. On an adapter the
//! caller's receive buffers are posted to the receive queue. Other devices keep buffers of their own
//! posted, and a poll copies each message from there.

#[allow(unsafe_code)]
mod direct_ep;
mod header;
mod peers;
mod qp_state;
mod raw_direct_ep;
mod rx;
mod tx;

pub use direct_ep::DirectEp;
use efa_device::{Caps, CntrOps, CqAttr, InOrder, QpAttr, QpKind};
pub use raw_direct_ep::RawDirectEp;

use crate::{Domain, Error, HmemP2p};

/// The attributes of a direct endpoint. `None` means the domain's [`Settings`](crate::Settings).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectAttr {
    /// Reliable (SRD) or datagram (UD). An endpoint talks only to endpoints of its own kind.
    pub kind: QpKind,
    /// Each buffer of a send or a receive starts with [`DirectLimits::PREFIX_SIZE`] bytes that are
    /// not part of the message, but count in a receive's length (`FI_MSG_PREFIX`). An adapter may
    /// overwrite those of a receive.
    pub has_prefix: bool,
    /// The most requests that the device holds at once. It can only lower `FI_EFA_TX_QUEUE_SIZE`.
    pub tx_size: Option<usize>,
    /// How many posted receives can be filled while the endpoint is not polled. If set, it is also
    /// the most receives that may be posted.
    pub rx_size: Option<usize>,
    /// How many writes with remote CQ data can arrive between polls; at least `FI_EFA_CQ_SIZE`.
    pub cq_size: Option<usize>,
    /// How often the device retries when the peer has no receive posted, before the operation fails
    /// with [`Fault::RNR`](crate::Fault::RNR). The default, 7, retries for ever.
    pub rnr_retry: u8,
    /// A peer's write with remote CQ data consumes a receive and completes with its context,
    /// leaving its buffer unchanged (`FI_RX_CQ_DATA`). Both ends must agree on this.
    pub writes_take_recv: bool,
    /// Whether writes with data consume no receive WQE, if [`Caps::unsolicited_write_recv`].
    pub unsolicited_write_recv: Option<bool>,
    /// Whether a wait sleeps rather than spins.
    pub may_sleep: bool,
    /// Use the adapter's service level for low latency, if it has one (`FI_TC_LOW_LATENCY`).
    pub low_latency: bool,
    /// Use WQEs of 128 bytes if the adapter has them. Up to 80 bytes of a send or a write then go
    /// in the WQE, and the send queue may be half as deep.
    pub wide_wqes: bool,
    /// Each aligned 128 bytes of a message are stored in order. Opening fails if the adapter cannot
    /// promise that, and so does a receive that a poll would have to copy.
    pub sends_in_order_aligned_128: bool,
    /// Each aligned 128 bytes of a write are stored in order. Opening fails if the adapter cannot
    /// promise that, and so does a write of several ranges.
    pub writes_in_order_aligned_128: bool,
    /// Whether operations may call CUDA (`FI_OPT_CUDA_API_PERMITTED`). If not, one that only such a
    /// call could carry out fails. It is on by default.
    pub cuda_api_permitted: bool,
    /// Whether the adapter accesses accelerator memory itself.
    pub hmem_p2p: HmemP2p,
}

impl Default for DirectAttr {
    fn default() -> Self {
        Self {
            kind: QpKind::Reliable,
            has_prefix: false,
            tx_size: None,
            rx_size: None,
            cq_size: None,
            rnr_retry: 7,
            writes_take_recv: false,
            unsolicited_write_recv: None,
            may_sleep: false,
            low_latency: false,
            wide_wqes: false,
            sends_in_order_aligned_128: false,
            writes_in_order_aligned_128: false,
            cuda_api_permitted: true,
            hmem_p2p: HmemP2p::Enabled,
        }
    }
}

efa_device::setters!(DirectAttr {
    kind: QpKind,
    has_prefix: bool,
    tx_size: Option<usize>,
    rx_size: Option<usize>,
    cq_size: Option<usize>,
    rnr_retry: u8,
    writes_take_recv: bool,
    unsolicited_write_recv: Option<bool>,
    may_sleep: bool,
    low_latency: bool,
    wide_wqes: bool,
    sends_in_order_aligned_128: bool,
    writes_in_order_aligned_128: bool,
    cuda_api_permitted: bool,
    hmem_p2p: HmemP2p,
});

impl DirectAttr {
    /// Whether such an endpoint posts the caller's receive buffers to the device of `domain`.
    ///
    /// It does on an EFA adapter, with two exceptions. A datagram needs [`has_prefix`] for its
    /// header, and a reliable endpoint must not have it. And if a peer's write with data takes a
    /// receive WQE without [`writes_take_recv`], the endpoint needs spare ones of its own.
    ///
    /// [`has_prefix`]: #structfield.has_prefix
    /// [`writes_take_recv`]: #structfield.writes_take_recv
    pub fn is_zero_copy(&self, domain: &Domain) -> bool {
        domain.device().attr().caps.direct_qp
            && self.has_prefix == (self.kind == QpKind::Datagram)
            && !self.needs_spare_receives(domain)
    }

    /// Returns the attributes of a completion queue that suits such an endpoint.
    pub fn cq_attr(&self, domain: &Domain) -> CqAttr {
        self.qp_attr(domain).cq_attr()
    }

    /// Returns the operations that must each be one request on the caller's own buffers, to stay
    /// in order.
    fn in_order_ops(&self, domain: &Domain) -> Result<CntrOps, Error> {
        let mut ops = CntrOps::empty();
        for (is_asked, operation, op) in [
            (self.sends_in_order_aligned_128, InOrder::Send, CntrOps::RECV),
            (self.writes_in_order_aligned_128, InOrder::Write, CntrOps::WRITE),
        ] {
            if !is_asked {
                continue;
            }
            let is_by_adapter = self.kind == QpKind::Reliable
                && (operation == InOrder::Write || self.is_zero_copy(domain));
            if !is_by_adapter || !domain.device().is_in_order_aligned_128(operation)? {
                let why = "this endpoint cannot keep aligned 128 bytes in order";
                return Err(Error::Unsupported(why.into()));
            }
            ops |= op;
        }
        Ok(ops)
    }

    fn needs_spare_receives(&self, domain: &Domain) -> bool {
        let caps = &domain.device().attr().caps;
        let is_unsolicited = caps.unsolicited_write_recv && self.asks_for_unsolicited(domain);
        DirectLimits::of(caps, self.kind).max_rma_size > 0
            && !self.writes_take_recv
            && !is_unsolicited
    }

    fn asks_for_unsolicited(&self, domain: &Domain) -> bool {
        let default = domain.settings().use_unsolicited_write_recv;
        self.unsolicited_write_recv.unwrap_or(default) && !self.writes_take_recv
    }

    fn qp_attr(&self, domain: &Domain) -> QpAttr {
        let mut attr = domain.settings().qp_attr_for(self.rx_size, self.cq_size);
        if self.is_zero_copy(domain) {
            attr.rx_depth = self.rx_size.unwrap_or(attr.rx_depth);
        }
        attr.tx_depth = self.tx_size.map_or(attr.tx_depth, |size| size.min(attr.tx_depth));
        attr.kind(self.kind)
            .rnr_retry(self.rnr_retry)
            .may_sleep(self.may_sleep)
            .low_latency(self.low_latency)
            .wide_wqes(self.wide_wqes)
            .posts_on_demand(!self.needs_spare_receives(domain))
            .unsolicited_write_recv(self.asks_for_unsolicited(domain))
    }
}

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
