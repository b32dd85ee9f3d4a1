//! The direct endpoint with libfabric's contract for buffers.

mod recv;
mod rma;
mod send;

use std::ops::ControlFlow;
use std::time::Duration;

use efa_device::internal::Port;
use efa_device::{Caps, QpKind};

use super::peers::Peers;
use super::qp_state::QpState;
use super::{DirectAttr, DirectLimits};
use crate::internal::{Linger, Notifier, RawEndpoint};
use crate::{
    Addr, Av, Cntr, CqEntry, CqSource, Error, EventQueue, Fault, Flags, Settings, Side, WaitHandle,
};

/// An `efa-direct` or datagram endpoint that borrows its buffers.
///
/// Messages have no tags and no order. Buffers are [`Iov`](crate::Iov)s, and creating one is the
/// `unsafe` promise not to touch it until the operation completes. They need no descriptor.
///
/// A post fails only for a local reason, such as [`Error::Again`]. An error that depends on the
/// peer arrives as a completion, even for an unsignaled operation.
#[derive(Debug)]
pub struct RawDirectEp {
    // Declared first, so that the device stops using buffers before anything else is dropped.
    port: Port,
    state: QpState,
    limits: DirectLimits,
    caps: Caps,
    rx_size: usize,
    /// How many receives have been reserved on the device.
    reserved: usize,
    /// A registered message longer than this is sent from the caller's buffer, without a copy.
    max_copy: usize,
    /// The device takes no more messages, because too many are unexpected.
    is_paused: bool,
    has_lingered: bool,
}

impl RawDirectEp {
    /// Opens an endpoint on the domain of `av`, which then [holds handles](Av::hold_handles).
    ///
    /// # Errors
    /// The device cannot create the queue pair or an address handle.
    pub fn open(av: &Av, attr: &DirectAttr) -> Result<Self, Error> {
        let (device, settings) = (av.domain().device(), av.domain().settings());
        let is_unsolicited =
            attr.unsolicited_write_recv.unwrap_or(settings.use_unsolicited_write_recv);
        let caps = device.attr().caps;
        // Receive WQEs can follow the caller's posts, unless a write with data could need a spare.
        let on_demand = attr.writes_take_recv
            || (is_unsolicited && caps.unsolicited_write_recv)
            || DirectLimits::of(&caps, attr.kind).max_rma_size == 0;
        let qp_attr = settings.qp_attr_for(attr.rx_size, attr.cq_size).posts_on_demand(on_demand);
        let qp_attr = qp_attr.kind(attr.kind).rnr_retry(attr.rnr_retry);
        let qp_attr = qp_attr.may_sleep(attr.may_sleep).unsolicited_write_recv(is_unsolicited);
        let port = Port::open(device.clone(), &qp_attr, false)?;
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
        };
        Ok(Self {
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
    #[inline]
    pub fn progress(&mut self) {
        self.port.flush();
        self.port.poll(&mut self.state);
        if !self.state.tx.due.is_empty() || !self.state.finished_routes.is_empty() {
            self.state.post_next_requests(&mut self.port);
        }
        self.pause_if_full();
        self.wake_waiters();
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<CqEntry> {
        if self.state.completions.wants_progress(Side::Both, 1) {
            self.progress();
        }
        self.state.completions.pop(Side::Both)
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

impl CqSource for RawDirectEp {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        if self.state.completions.wants_progress(side, max) {
            self.progress();
        }
        self.state.completions.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.progress();
        let due = self.due();
        self.state.completions.arm(&mut self.port, due, side, notifier)
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.port.wait_handles().for_each(each);
    }
}

impl RawEndpoint for RawDirectEp {
    fn linger(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.has_lingered, true) || self.port.is_inherited() {
            return Ok(());
        }
        let state = &mut self.state;
        state.rx.receives.clear();
        // Dropping incoming messages unblocks a peer that is closing too.
        state.is_lossy = true;
        self.port.pause_receiving(false);
        Linger::wait(&mut self.port, |port| {
            port.flush();
            port.poll(state);
            state.post_next_requests(port);
            let linger = if state.unsignaled_peer().is_some() {
                Linger::Unsignaled
            } else {
                Linger::Signaled
            };
            let left = state.tx.posted.len();
            (left > 0).then(|| (linger.limit(state.peers.av.domain().settings()), left))
        });
        let undelivered = state
            .unsignaled_peer()
            .map(|peer| state.peer_error(peer, Fault::RNR, Some(Linger::UNDELIVERED)));
        state.completions.linger_result(undelivered)
    }

    fn cancel_by_key(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool {
        let receives = &mut self.state.rx.receives;
        let mut indexes =
            (0..receives.len().div_ceil(2)).flat_map(|step| [step, receives.len() - 1 - step]);
        let index = indexes.find(|&index| key_of(receives[index].context) == key);
        let Some(receive) = index.and_then(|index| receives.remove(index)) else { return false };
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
