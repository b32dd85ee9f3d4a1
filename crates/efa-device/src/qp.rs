//! The data half of the device contract. It is shaped for EFA hardware, the strictest backend.

use std::time::Duration;

use efa_os::wait::WaitHandle;

use crate::{Addr, Caps, Error, Fault, PostError, Sge, Sink, Writer};

/// A queue pair: it moves packets to and from any number of peers.
///
/// - A packet arrives whole and at most once. Unless [`Caps::ordered`], packets, RDMA requests and
///   completions may all overtake each other, and a reply may come before the completion of the
///   send that caused it.
/// - The device owns the packet buffers and lends them, so a packet is written and read in place.
///   It keeps receives posted by itself.
/// - Requests may wait for [`flush`](Self::flush), so that a batch costs one doorbell.
/// - Unless [`Caps::finished_once_posted`], each accepted request gets exactly one
///   [`Sink::completed`]. A failed request does not stop the others.
/// - A request cannot be cancelled. Dropping the queue pair ends all of them, with no completions.
pub trait Qp: Send {
    /// The address at which peers reach it.
    fn addr(&self) -> Addr;

    /// What it can do.
    fn caps(&self) -> &Caps;

    /// Prepares to send to `to`. Whether anyone is there may only show in a completion.
    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error>;

    /// Gives a route back. Requests already posted on it still go out and complete.
    fn route_release(&mut self, route: Route);

    /// Posts a packet. `fill` is called, once, only if there is room. If that fails, the packet is
    /// refused with its fault.
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError>;

    /// The same with an `immediate` beside the packet, if [`Caps::send_immediate`].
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

    /// The same for at most a packet's length of bytes that `fill` writes, as for a
    /// [`send`](Self::send). They need no registration.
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

    /// Starts all posted requests.
    fn flush(&mut self);

    /// Reports a bounded batch of what has happened. It never blocks.
    fn poll(&mut self, sink: &mut impl Sink);

    /// Stops, or starts again, making room for packets. Those that it has room for already may
    /// still be reported; later ones wait in their senders. Its own requests go on completing.
    ///
    /// The default does nothing, which leaves the caller no way to bound what it keeps.
    fn pause_receiving(&mut self, _is_paused: bool) {}

    /// Makes room, as far as it can, for `count` packets to arrive while nobody polls. Only an
    /// adapter with [`QpAttr::posts_on_demand`] needs that.
    fn reserve_receives(&mut self, _count: usize) {}

    /// Asks that [`wait_handle`](Self::wait_handle) become ready when there is something to poll,
    /// or room for a refused request. The next poll ends the request.
    ///
    /// `false` means "do not sleep, poll again". That is always the answer without
    /// [`QpAttr::may_sleep`].
    fn arm(&mut self) -> bool;

    /// What to sleep on after [`arm`](Self::arm), if the device can wake a sleeper.
    fn wait_handle(&self) -> Option<WaitHandle<'_>>;

    /// How many datagrams it has sent again because they were lost. An adapter does not say.
    fn retransmissions(&self) -> u64 {
        0
    }

    /// The device's clock, from an arbitrary start. The simulator's is virtual.
    fn now(&self) -> Duration;
}

/// What a function that writes a packet returns: `()` if it cannot fail.
pub trait FillResult {
    /// Whether the packet may go.
    fn check(self) -> Result<(), PostError>;
}

impl FillResult for () {
    #[inline(always)]
    fn check(self) -> Result<(), PostError> {
        Ok(())
    }
}

impl FillResult for Result<(), Fault> {
    #[inline(always)]
    fn check(self) -> Result<(), PostError> {
        self.map_err(PostError::Failed)
    }
}

/// How to open a queue pair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QpAttr {
    /// Which service.
    pub kind: QpKind,
    /// How many requests may be outstanding. A device may allow fewer.
    pub tx_depth: usize,
    /// How many packets it takes while nobody polls, as far as the device allows.
    pub rx_depth: usize,
    /// How many writes with an immediate it takes while nobody polls, where those use up no receive.
    pub cq_depth: usize,
    /// An adapter posts only a few receives, and more for each [`Qp::reserve_receives`].
    pub posts_on_demand: bool,
    /// The most completions that one poll takes from an adapter.
    pub poll_batch: usize,
    /// How often the device retries a packet before it reports [`Fault::RNR`]; 7 is forever.
    pub rnr_retry: u8,
    /// The owner will [`arm`](Qp::arm) it. On shared memory that costs each sender a fence.
    pub may_sleep: bool,
    /// Use [`Caps::unsolicited_write_recv`] if the device has it, as the C provider does.
    pub unsolicited_write_recv: bool,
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
});

/// The service that a queue pair gives. It talks only to others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpKind {
    /// What [`Qp`] describes: SRD, on an adapter.
    Reliable,
    /// UD, on an adapter: there is no RDMA, and a packet may be lost although its send succeeds.
    /// Software devices give their reliable service instead.
    Datagram,
}

/// A way to one peer, valid on the queue pair that made it.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub(crate) index: u32,
    pub(crate) is_shm: bool,
}

/// The shape of a packet to post: `Outgoing::new(len).token(7)`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Outgoing {
    /// How many bytes `fill` writes.
    pub len: usize,
    /// How many of them are header, so that the device can align the rest.
    pub header_len: usize,
    /// Registered memory that follows them, which the device reads by itself.
    pub tail: Option<Sge>,
    /// Comes back with the completion.
    pub token: u64,
    /// If it is refused it is posted again at once, so the device need not try a slower way.
    pub will_retry: bool,
}

impl Outgoing {
    /// A packet of `len` bytes, all of which `fill` writes.
    #[inline(always)]
    pub fn new(len: usize) -> Self {
        Self { len, ..Self::default() }
    }
}

crate::setters!(Outgoing {
    header_len: usize,
    tail: Option<Sge>,
    token: u64,
    will_retry: bool,
});

/// The start of a range in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Its virtual address in the peer.
    pub addr: u64,
    /// The peer's [`Registration::rkey`](crate::Registration::rkey).
    pub key: u32,
}
