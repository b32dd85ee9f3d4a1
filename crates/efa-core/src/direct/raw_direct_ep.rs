//! The direct endpoint with libfabric's contract for buffers.

mod fast_path;
mod hmem;
mod recv;
mod rma;
mod send;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use efa_device::internal::{DirectPort, Port, Reading};
use efa_device::{Caps, CntrOps, DirectQueues, QpKind, WorkRing};

use super::peers::Peers;
use super::qp_state::QpState;
use super::rx::Receive;
use super::{DirectAttr, DirectLimits};
use crate::internal::{HmemPolicy, Linger, Notifier, RawEndpoint};
use crate::{
    Addr, Av, Cntr, CqEntry, CqSource, Error, EventQueue, Fault, Flags, HmemP2p, Mr, Settings,
    Side, WaitHandle,
};

const NOT_ZERO_COPY: &str = "this endpoint keeps receives of its own posted, so it cannot export its \
    rings or have hardware counters: that takes an EFA adapter, and either FI_RX_CQ_DATA or \
    unsolicited write receive";

/// An `efa-direct` or datagram endpoint that borrows its buffers.
///
/// Messages have no tags and no order. Buffers are [`Iov`](crate::Iov)s, and creating one is the
/// `unsafe` promise not to touch it until the operation completes. They need no descriptor, but
/// with one, an adapter [writes a message straight into its receive](DirectAttr::is_zero_copy).
///
/// A post fails only for a local reason, such as [`Error::Again`]. An error that depends on the
/// peer arrives as a completion, even for an unsignaled operation.
#[derive(Debug)]
pub struct RawDirectEp {
    // Declared first, so that the device stops using buffers before anything else is dropped.
    port: DirectPort,
    state: QpState,
    limits: DirectLimits,
    caps: Caps,
    rx_size: usize,
    /// How many receives have been reserved on the device.
    reserved: usize,
    /// A registered message longer than this is sent from the caller's buffer, without a copy.
    max_copy: usize,
    /// The most bytes in the WQE of a send, and of a write.
    inline_sizes: (usize, usize),
    /// The operations that must each be one request on the caller's own buffers, because a hardware
    /// counter counts them or their bytes must arrive in order.
    undivided: CntrOps,
    hmem: HmemPolicy,
    /// The device takes no more messages, because too many are unexpected.
    is_paused: bool,
    has_lingered: bool,
}

impl RawDirectEp {
    /// Opens an endpoint on the domain of `av`, which then [holds handles](Av::hold_handles).
    ///
    /// # Errors
    /// The device cannot create the queue pair or an address handle, or cannot honour `attr`.
    pub fn open(av: &Av, attr: &DirectAttr) -> Result<Self, Error> {
        Self::open_with(av, attr, &DirectQueues::default())
    }

    /// Opens an endpoint on an adapter's completion queues and hardware counters. Its completions
    /// are read as any endpoint's are, unless the program takes over the [rings](Self::rings).
    ///
    /// # Errors
    /// Those of [`open`](Self::open), and [`Error::Unsupported`] if there is a queue or a counter
    /// but the endpoint is not [zero-copy](DirectAttr::is_zero_copy).
    pub fn open_with(av: &Av, attr: &DirectAttr, queues: &DirectQueues) -> Result<Self, Error> {
        let (domain, qp_attr) = (av.domain(), attr.qp_attr(av.domain()));
        let (device, settings) = (domain.device(), domain.settings());
        let caps = device.attr().caps;
        if attr.hmem_p2p == HmemP2p::Disabled && Mr::may_reach_accelerators(device.attr()) {
            return Err(send::unsupported(
                "a direct endpoint on this adapter cannot do without P2P",
            ));
        }
        let undivided =
            queues.cntrs.iter().fold(attr.in_order_ops(domain)?, |all, (_, ops)| all | *ops);
        let port = match attr.is_zero_copy(domain) {
            true => device.direct_qp_open(&qp_attr, queues)?,
            false if queues.is_empty() => {
                DirectPort::Buffered(Port::open(device.clone(), &qp_attr, false)?)
            }
            false => return Err(send::unsupported(NOT_ZERO_COPY)),
        };
        av.hold_handles()?;
        let state = QpState {
            peers: Peers::construct(av),
            rx: Default::default(),
            tx: Default::default(),
            completions: Default::default(),
            finished_routes: Vec::new(),

            local: port.addr(),
            prefix: if attr.has_prefix { DirectLimits::PREFIX_SIZE } else { 0 },
            writes_take_recv: attr.writes_take_recv,
            has_header: !caps.send_immediate,
            is_lossy: attr.kind == QpKind::Datagram,
            is_overrun: false,
        };
        Ok(Self {
            inline_sizes: port.inline_sizes(),
            undivided,
            hmem: HmemPolicy { cuda_api_permitted: attr.cuda_api_permitted, p2p: attr.hmem_p2p },
            port,
            state,
            limits: DirectLimits::of(&caps, attr.kind),
            caps,
            rx_size: attr.rx_size.unwrap_or(Settings::MAX_QUEUE),
            max_copy: if caps.finished_once_posted { usize::MAX } else { settings.max_memcpy_size },
            reserved: 0,
            is_paused: false,
            has_lingered: false,
        })
    }

    /// Delivers accepted operations, and closes the endpoint. Operations that are still outstanding
    /// get no completion. Dropping does the same, but only logs an error.
    ///
    /// It waits while peers keep accepting packets. Without progress it waits 15 times
    /// `FI_EFA_PEER_TIMEOUT` for an inject, and one second for a signaled operation.
    ///
    /// # Errors
    /// An unsignaled operation, such as an inject, did not reach its peer, and the caller has not
    /// read that error from a completion. The endpoint is closed all the same.
    pub fn close(mut self) -> Result<(), Error> {
        self.linger()
    }

    /// Returns the address at which peers reach the endpoint.
    pub fn addr(&self) -> Addr {
        self.port.addr()
    }

    /// Returns the endpoint's address vector.
    #[inline]
    pub fn av(&self) -> &Av {
        &self.state.peers.av
    }

    /// Returns the endpoint's size limits.
    pub fn limits(&self) -> DirectLimits {
        self.limits
    }

    /// Returns the send queue and the receive queue (`query_qp_wqs`), for the program or its GPU to
    /// post on. It must then post nothing through the endpoint, before or after. The library no
    /// longer polls the completion queues by itself.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless the endpoint is [zero-copy](DirectAttr::is_zero_copy) and
    /// libefa reports the rings.
    pub fn rings(&self) -> Result<(WorkRing, WorkRing), Error> {
        if !self.port.takes_receives() {
            return Err(send::unsupported(NOT_ZERO_COPY));
        }
        Ok(self.port.export()?)
    }

    /// Makes `cntr` count operations of these `kinds`. Of peers' RMA, only writes with data count.
    ///
    /// # Errors
    /// `kinds` is empty, is not within [`Cntr::KINDS`], or overlaps another counter's.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.state.completions.bind_cntr(cntr, kinds)
    }

    /// Sends errors that belong to no operation to `eq`, with `context`, instead of the log.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.state.completions.bind_eq(eq, context);
    }

    /// Polls the device and handles its completions. Reading completions does this too.
    pub fn progress(&mut self) {
        self.progress_for(Side::Neither);
    }

    /// Makes progress for a caller that is reading the completions of `side`.
    #[inline(never)]
    fn progress_for(&mut self, side: Side) {
        self.port.poll(reading(side), &mut self.state);
        if self.state.has_queued_work() {
            self.post_backlog();
            self.state.post_next_requests(&mut self.port);
        }
        self.pause_if_full();
        self.wake_waiters();
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<CqEntry> {
        let mut next = None;
        self.drain(Side::Both, 1, |entry| {
            next = Some(entry);
            ControlFlow::Continue(())
        });
        next
    }

    /// Must end each call that may have polled the device or queued a completion.
    #[inline]
    fn wake_waiters(&mut self) {
        if self.state.completions.has_waiters() {
            let due = self.due();
            self.state.completions.wake_waiters(&mut self.port, due);
        }
    }

    /// Returns when the endpoint next needs progress even if nothing arrives.
    fn due(&self) -> Duration {
        if self.state.tx.due.is_empty() { Duration::MAX } else { Duration::ZERO }
    }
}

#[inline]
fn reading(side: Side) -> Reading {
    Reading { tx: side.has_tx(), rx: side.has_rx() }
}

impl CqSource for RawDirectEp {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        self.drain_with(side, max, true, take);
    }

    #[inline(always)]
    fn drain_with(
        &mut self,
        side: Side,
        max: usize,
        wants_source: bool,
        mut take: impl FnMut(CqEntry) -> ControlFlow<()>,
    ) {
        let Some(max) = self.try_drain(side, max, wants_source, &mut take) else { return };
        if self.state.completions.wants_progress(side, max) {
            self.progress_for(side);
        }
        self.state.completions.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.port.watch(notifier);
        self.progress_for(side);
        let due = self.due();
        self.state.completions.arm(&mut self.port, due, side, notifier)
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.port.wait_handles(each);
    }
}

impl RawEndpoint for RawDirectEp {
    fn linger(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.has_lingered, true) || self.port.is_inherited() {
            return Ok(());
        }
        /// How many receives a closing endpoint posts on an adapter, to drop messages.
        const DISCARDS: usize = 8;
        let state = &mut self.state;
        if self.port.is_tx_exported() {
            return state.completions.linger_result(None);
        }
        state.rx.receives.clear();
        // Dropping incoming messages unblocks a peer that is closing too.
        state.is_lossy = true;
        self.port.pause_receiving(false);
        Linger::wait(&mut self.port, |port| {
            port.poll(Reading::default(), state);
            state.post_next_requests(port);
            let (left, unsignaled) = state.in_flight(port);
            while left > 0 && state.rx.staged < DISCARDS && matches!(port.recv_staged(), Ok(true)) {
                state.rx.staged += 1;
            }
            let linger = if unsignaled.is_some() { Linger::Unsignaled } else { Linger::Signaled };
            (left > 0).then(|| (linger.limit(state.peers.av.domain().settings()), left))
        });
        let undelivered = state.in_flight(&self.port).1;
        let error = |peer| state.peer_error(peer, Fault::RNR, Some(Linger::UNDELIVERED));
        state.completions.linger_result(undelivered.map(error))
    }

    fn cancel_by_key(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool {
        let remove = |receives: &mut VecDeque<Receive>| {
            let mut indexes =
                (0..receives.len().div_ceil(2)).flat_map(|step| [step, receives.len() - 1 - step]);
            let index = indexes.find(|&index| key_of(receives[index].context) == key);
            index.and_then(|index| receives.remove(index))
        };
        // The spare staged receive could take a message that a receive on the adapter waits for, or
        // one for a later receive that only CUDA could copy it to.
        let (rx, port) = (&mut self.state.rx, &self.port);
        let is_final = port.holds_callers_buffers()
            || (port.takes_receives() && !self.hmem.cuda_api_permitted);
        let staged = || if is_final { None } else { remove(&mut rx.receives) };
        let Some(receive) = remove(&mut rx.backlog).or_else(staged) else { return false };
        self.state.completions.finish_rx(receive.entry().failed(Error::Canceled), true);
        self.wake_waiters();
        true
    }
}

impl Drop for RawDirectEp {
    fn drop(&mut self) {
        self.linger_or_warn();
    }
}
