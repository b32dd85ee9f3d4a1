//! The data path of every device. The contract is that of EFA hardware, the strictest backend.

use std::time::Duration;

use efa_os::wait::WaitHandle;

use crate::RdmaBatch;
use crate::{Addr, Caps, CqAttr, Error, Fault, FillResult, Outgoing, PostError, Sge, Sink, Writer};

/// A queue pair: it moves packets to and from any number of peers.
///
/// - A packet arrives whole and at most once. Unless [`Caps::ordered`], packets, RDMA requests and
///   completions may all overtake each other, and a reply may come before the completion of the
///   send that caused it.
/// - The device owns the packet buffers, and a packet is written and read in place. The device
///   keeps receives posted by itself.
/// - Requests may wait for [`flush`](Self::flush), so that a batch costs one doorbell.
/// - Unless [`Caps::finished_once_posted`], each accepted request gets exactly one
///   [`Sink::completed`]. A failed request does not stop the others.
/// - A request cannot be cancelled. Dropping the queue pair ends all of them, with no completions.
pub trait Qp: Send {
    /// Returns the address at which peers reach the queue pair.
    fn addr(&self) -> Addr;

    /// Returns the queue pair's capabilities.
    fn caps(&self) -> &Caps;

    /// Prepares to send to `to`. Whether anyone is there may only show in a completion.
    ///
    /// # Errors
    /// [`Error::Unreachable`] for an address that the device cannot use, [`Error::Busy`] if a local
    /// peer cannot accept yet, [`Error::Os`] or [`Error::Driver`] if a resource has run out.
    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error>;

    /// Releases a route. Requests already posted on it still go out and complete.
    fn route_release(&mut self, route: Route);

    /// Posts a packet. `fill` is called, once, only if there is room.
    ///
    /// # Errors
    /// [`PostError::QueueFull`] or [`PostError::RouteFull`] until a poll makes room.
    /// [`PostError::Failed`] if the packet is too long, the route is bad, or `fill` fails.
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError>;

    /// Posts a packet with immediate data.
    ///
    /// # Errors
    /// Those of [`send`](Self::send), and [`Fault::UNSUPPORTED`] without [`Caps::send_immediate`].
    fn send_immediate<F: FillResult>(
        &mut self,
        _route: &Route,
        _packet: Outgoing,
        _immediate: u32,
        _fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    /// Posts an RDMA read into `local`. The target must hold a route to this adapter.
    ///
    /// # Errors
    /// [`PostError::QueueFull`] or [`PostError::RouteFull`] until a poll makes room.
    /// [`PostError::Failed`] without [`Caps::rdma_read`], or beyond [`Caps::max_rdma_size`].
    fn read(
        &mut self,
        _route: &Route,
        _local: Sge,
        _from: Remote,
        _token: u64,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    /// Posts an RDMA write from `local`. The target must hold a route to this adapter, and gets a
    /// [`Sink::written`] if there is an `immediate`.
    ///
    /// # Errors
    /// [`PostError::QueueFull`] or [`PostError::RouteFull`] until a poll makes room.
    /// [`PostError::Failed`] without [`Caps::rdma_write`], or beyond [`Caps::max_rdma_size`].
    fn write(
        &mut self,
        _route: &Route,
        _local: Sge,
        _to: Remote,
        _immediate: Option<u32>,
        _token: u64,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    /// Posts an RDMA write. With `is_high_pps`, an adapter is told that packet rate matters more
    /// than latency.
    ///
    /// # Errors
    /// Those of [`write`](Self::write).
    #[inline]
    fn write_with_hint(
        &mut self,
        route: &Route,
        local: Sge,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
        _is_high_pps: bool,
    ) -> Result<(), PostError> {
        self.write(route, local, to, immediate, token)
    }

    /// Posts requests of a batch in order, all with `token`, and returns how many. It stops at one that
    /// is out of bounds, or that [`read`](Self::read) or [`write`](Self::write) would refuse.
    fn rdma_all(&mut self, route: &Route, batch: RdmaBatch<'_>, token: u64) -> usize
    where
        Self: Sized,
    {
        batch.post_each(self, route, token)
    }

    /// Posts an RDMA write of `len` bytes that `fill` writes to a packet buffer, so that the source
    /// needs no registration.
    ///
    /// # Errors
    /// Those of [`send`](Self::send), and [`Fault::UNSUPPORTED`] if the device cannot do this.
    fn write_copy<F: FillResult>(
        &mut self,
        _route: &Route,
        _len: usize,
        _to: Remote,
        _immediate: Option<u32>,
        _token: u64,
        _fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    /// Rings the doorbell, which starts all posted requests.
    fn flush(&mut self);

    /// Reports a bounded batch of completions and packets to `sink`. It never blocks.
    fn poll(&mut self, sink: &mut impl Sink);

    /// Stops or resumes reposting receives. Packets for the receives already posted may still be
    /// reported, and later ones wait in their senders. Posted requests go on completing.
    ///
    /// The default does nothing, which leaves the caller no way to bound what it keeps.
    fn pause_receiving(&mut self, _is_paused: bool) {}

    /// Posts receives, as far as possible, for `count` packets to arrive while nobody polls.
    /// Only an adapter with [`QpAttr::posts_on_demand`] needs that.
    fn reserve_receives(&mut self, _count: usize) {}

    /// Asks that [`wait_handle`](Self::wait_handle) become ready when there is something to poll,
    /// or room for a rejected request. The next poll disarms it.
    ///
    /// `false` means "do not sleep, poll again". That is always the answer without
    /// [`QpAttr::may_sleep`].
    fn arm(&mut self) -> bool;

    /// Returns what to sleep on after [`arm`](Self::arm), if the device can wake a thread.
    fn wait_handle(&self) -> Option<WaitHandle<'_>>;

    /// Returns how many lost datagrams were retransmitted. An adapter does not report that.
    fn retransmissions(&self) -> u64 {
        0
    }

    /// Returns the device's clock, from an arbitrary start. The simulator's is virtual.
    fn now(&self) -> Duration {
        efa_os::host::now()
    }
}

/// How to open a queue pair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QpAttr {
    /// The transport service.
    pub kind: QpKind,
    /// How many requests may be outstanding. A device may allow fewer.
    pub tx_depth: usize,
    /// How many packets are accepted while nobody polls, as far as the device allows.
    pub rx_depth: usize,
    /// How many writes with immediate data are accepted while nobody polls, if they consume no
    /// receive.
    pub cq_depth: usize,
    /// An adapter posts only a few receives, and more for each [`Qp::reserve_receives`].
    pub posts_on_demand: bool,
    /// The most completions that one poll takes from an adapter.
    pub poll_batch: usize,
    /// How often the device retries a packet before it reports [`Fault::RNR`]; 7 is forever.
    pub rnr_retry: u8,
    /// The owner will [`arm`](Qp::arm) the queue pair. On shared memory that costs each sender a
    /// fence.
    pub may_sleep: bool,
    /// Use [`Caps::unsolicited_write_recv`] if the device has it, as the C provider does.
    pub unsolicited_write_recv: bool,
    /// Write and read an adapter's rings without libibverbs, where that is possible.
    pub data_path_direct: bool,
    /// Use the adapter's service level for low latency, if it has one.
    pub low_latency: bool,
    /// Use WQEs of 128 bytes, if the adapter has them: see [`AdapterAttr::wide_inline_size`](crate::AdapterAttr::wide_inline_size).
    pub wide_wqes: bool,
    /// Put an adapter's packet buffers in huge pages, as far as the system has free ones.
    pub huge_pages: bool,
}

impl Default for QpAttr {
    fn default() -> Self {
        Self {
            kind: QpKind::Reliable,
            tx_depth: 4096,
            rx_depth: 8192,
            cq_depth: 8192,
            posts_on_demand: false,
            poll_batch: 32,
            rnr_retry: 3,
            may_sleep: false,
            unsolicited_write_recv: true,
            data_path_direct: true,
            low_latency: false,
            wide_wqes: false,
            huge_pages: true,
        }
    }
}

crate::setters!(QpAttr {
    kind: QpKind,
    tx_depth: usize,
    rx_depth: usize,
    cq_depth: usize,
    posts_on_demand: bool,
    poll_batch: usize,
    rnr_retry: u8,
    may_sleep: bool,
    unsolicited_write_recv: bool,
    data_path_direct: bool,
    low_latency: bool,
    wide_wqes: bool,
    huge_pages: bool,
});

impl QpAttr {
    /// Returns the attributes of a completion queue for both directions of such a queue pair.
    pub fn cq_attr(&self) -> CqAttr {
        let depth = self.cq_depth.saturating_add(self.tx_depth).saturating_add(self.rx_depth);
        CqAttr::new(depth).may_sleep(self.may_sleep).data_path_direct(self.data_path_direct)
    }
}

/// The transport service of a queue pair. Only queue pairs of one kind can talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpKind {
    /// Reliable, unordered datagrams, as [`Qp`] describes them: SRD, on an adapter.
    Reliable,
    /// UD, on an adapter: there is no RDMA, and a packet may be lost although its send succeeds.
    /// Software devices give their reliable service instead.
    Datagram,
}

/// A resolved peer address, valid on the queue pair that allocated it.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub(crate) index: u32,
    pub(crate) is_shm: bool,
}

/// The start of a range in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The virtual address in the peer.
    pub addr: u64,
    /// The peer's [`Registration::rkey`](crate::Registration::rkey).
    pub key: u32,
}
