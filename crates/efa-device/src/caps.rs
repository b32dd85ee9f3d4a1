//! A device's capabilities. The layers above test these, never which backend they are on.

/// What a device's queue pairs can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caps {
    /// The longest packet.
    pub packet_size: usize,
    /// Packets on one route arrive in the order posted.
    pub ordered: bool,
    /// An accepted packet is as good as delivered, and gets no completion. Such a device takes no
    /// [`Outgoing::tail`](crate::Outgoing::tail), and refuses a packet for which the receiver has
    /// no room.
    pub finished_once_posted: bool,
    /// [`Origin::connid`](crate::Origin::connid) is known, so a packet need not say who sent it.
    pub names_sender: bool,
    /// An [`Outgoing::tail`](crate::Outgoing::tail) may be any memory of this process, whatever its
    /// key.
    pub ignores_keys: bool,
    /// [`Qp::send_immediate`](crate::Qp::send_immediate) works.
    pub send_immediate: bool,
    /// [`Qp::read`](crate::Qp::read) works.
    pub rdma_read: bool,
    /// [`Qp::write`](crate::Qp::write) works.
    pub rdma_write: bool,
    /// A write with immediate data consumes no posted receive. Both ends must agree on this.
    pub unsolicited_write_recv: bool,
    /// [`Device::direct_qp_open`](crate::Device::direct_qp_open) works, so that a receive can name
    /// the caller's memory.
    pub direct_qp: bool,
    /// The longest RDMA request.
    pub max_rdma_size: usize,
    /// The adapter's generation (`0xefa0` and up), or 0 for a software device.
    pub version: u32,
}
