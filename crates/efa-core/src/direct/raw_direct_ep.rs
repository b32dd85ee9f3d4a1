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

/// An endpoint of fabric `efa-direct`, or for datagrams, that borrows its buffers.
///
/// Messages have no tags and no order. Its buffers are [`Iov`](crate::Iov)s, and making one is the
/// `unsafe` promise to leave it alone until the operation is over. They need no descriptor.
///
/// A call fails only for a reason of its own, such as [`Error::Again`]. What depends on the peer
/// is reported by a completion, even for operations that asked for none.
#[derive(Debug)]
pub struct RawDirectEp {
    // Declared first: the device lets go of every buffer before anything else is dropped.
    port: Port,
    state: QpState,
    limits: DirectLimits,
    caps: Caps,
    rx_size: usize,
    /// How many messages the device has been asked to have room for.
    reserved: usize,
    /// A longer registered message is fetched by the device.
    max_copy: usize,
    is_paused: bool,
    has_lingered: bool,
}

impl RawDirectEp {
    /// Opens an endpoint on the domain of `av`, ready for use. From now on `av`
    /// [holds address handles](Av::hold_handles).
    pub fn open(av: &Av, attr: &DirectAttr) -> Result<Self, Error> {
        let (device, settings) = (av.domain().device(), av.domain().settings());
        let is_unsolicited =
            attr.unsolicited_write_recv.unwrap_or(settings.use_unsolicited_write_recv);
        let caps = device.attr().caps;
        // Otherwise a write with data needs a receive of the device's that the caller has not posted.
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

    /// Delivers what it has accepted, and closes. Operations that are outstanding then end without
    /// completions. Dropping does the same, and only logs an error.
    ///
    /// It waits for as long as peers keep taking packets. For one that takes none, it waits 15 times
    /// `FI_EFA_PEER_TIMEOUT` with an inject, and a second with an operation that was to have a completion.
    ///
    /// # Errors
    /// An operation whose success is never reported, such as an inject, has not reached its peer, and
    /// the caller has read no completion that says so. The endpoint is closed all the same.
    pub fn close(mut self) -> Result<(), Error> {
        self.linger()
    }

    /// The address at which peers reach it.
    pub fn addr(&self) -> Addr {
        self.port.addr()
    }

    /// Its address vector.
    #[inline]
    pub fn av(&self) -> &Av {
        &self.state.peers.av
    }

    /// Its longest operations.
    pub fn limits(&self) -> DirectLimits {
        self.limits
    }

    /// The longest payload for [`Flags::INJECT`].
    pub fn inject_size(&self) -> usize {
        self.limits.inject_size
    }

    /// Lets `cntr` count the operations of these `kinds`, which are among [`Cntr::KINDS`]. Of a
    /// peer's operations, it sees only writes with data.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.state.completions.bind_cntr(cntr, kinds)
    }

    /// Sends failures that belong to no operation to `eq`, with `context`, rather than to the log.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.state.completions.bind_eq(eq, context);
    }

    /// Handles what has arrived or finished. Reading completions does this too.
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

    /// Ends each call that may have polled the device or completed something.
    #[inline(always)]
    fn wake_waiters(&mut self) {
        if self.state.completions.has_waiters() {
            let due = self.due();
            self.state.completions.wake_waiters(&mut self.port, due);
        }
    }

    /// When it has work even if nothing arrives.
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
        // Dropping what arrives frees a peer that is closing too.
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
        state.completions.close_result(undelivered)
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
