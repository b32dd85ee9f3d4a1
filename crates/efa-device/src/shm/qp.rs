//! A shared-memory queue pair: its lifecycle, send and poll. Each peer has a ring in each
//! direction, which begins with a socket (*link*). A *route* is the handle of an outbound ring,
//! whose *overflow* area takes packets while its reader does not poll.

mod connections;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod polled_set;
#[cfg(all(test, not(loom)))]
mod tests;
mod unlinking;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use efa_os::ipc::{Handle, Link, Listener, Shared, WakeSocket};
use efa_os::process::ExitPipe;
use efa_os::wait::{Poller, WaitHandle};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::doorbell::Doorbell;
use super::exit_watches::ExitWatches;
use super::inbound::Inbound;
use super::link_timer::LinkTimer;
use super::outbound::Outbound;
use super::ring::{MAX_OVERFLOW_PACKET, MAX_PACKET, WRITER_CLOSED};
use super::{CAPS, KeyTable, PeerMemory, RingState, control};
use crate::{
    Addr, Caps, Error, Fault, FillResult, Gid, Outgoing, PostError, Qp, QpAttr, Route, Sink, Writer,
};
use connections::{NoSink, Source};

/// How many rings may use their whole bulk area at once, which bounds an endpoint's memory.
const MAX_GROWN: usize = 12;

/// A queue pair on shared memory.
#[derive(Debug)]
pub struct ShmQp {
    /// The outbound rings, by route index. `None` once the peer has gone.
    outbound: Slab<Option<Outbound>>,
    inbound: Slab<Inbound>,
    /// The inbound rings that each poll checks. The writers of the others ring the doorbell.
    polled: Vec<usize>,
    doorbell: Shared<Doorbell>,
    link_timer: LinkTimer,
    /// The outbound ring of the last send, which is likely to take the answer to the next packet.
    last_route: usize,

    addr: Addr,
    /// Holds the polled set while receiving is paused. `polled` is then empty.
    paused: Option<Vec<usize>>,
    may_sleep: bool,
    /// A network device has the same address, and can serve the peers that there is no room for.
    has_network: bool,
    /// How many packets are accepted from each peer while the application does not poll.
    rx_depth: u32,
    is_armed: bool,
    /// The last incoming connection could not be accepted, for lack of descriptors or memory.
    is_at_limit: bool,
    /// The next check of the links asks the listener itself. On Windows the poller learns of a
    /// connection only some time later.
    must_accept: bool,
    /// A forked child that drops its copy must not close the rings.
    owner: efa_os::process::Owner,
    /// The outbound ring to each live peer.
    routes: FxHashMap<(Gid, u16, u32), usize>,
    /// How many routes share each outbound ring.
    route_counts: FxHashMap<usize, usize>,
    /// The routes whose reader has declined the ring, so that the network must be used instead.
    declined_routes: FxHashSet<usize>,
    /// The peers of those routes, until one `route_alloc` to each has failed.
    declined_peers: FxHashSet<(Gid, u16, u32)>,
    /// The outbound rings that a send has found full, until `arm` finds that they have more room.
    blocked: Vec<usize>,
    /// The outbound rings that use their whole bulk area, until they are idle and shrink again.
    grown: Vec<usize>,
    /// Accepted links whose hello has not arrived yet.
    pending_links: Slab<Link>,
    /// Peers to report as gone.
    dead_peers: Vec<Addr>,
    /// Scratch space for the keys of the descriptors that `poller` finds ready.
    ready_keys: Vec<u64>,
    next_scan: usize,
    /// The next outbound ring for `record_live_readers`.
    next_live: usize,
    next_shrink: Duration,
    doorbell_handle: Handle,
    listener: Listener,
    poller: Poller,
    exit_watches: ExitWatches,
    exit_pipe: ExitPipe,
    /// Dropped last, when descriptors are free for the wake-ups that it could not send.
    wake_socket: Arc<WakeSocket>,
}

impl ShmQp {
    /// Listens at `addr`, with a random mask added. With `has_network`, `addr` is that of a network
    /// queue pair.
    pub(crate) fn construct(addr: Addr, attr: &QpAttr, has_network: bool) -> Result<Self, Error> {
        let failed = || Error::os::<io::Error>("open a shared-memory queue pair");
        // The C provider compares every byte of an adapter's address, so that gets no mask.
        let mask = if addr.host == 0 { 0 } else { efa_os::host::random() << 32 };
        let addr = Addr { host: mask | u64::from(addr.host_id()), ..addr };
        // A peer finds the doorbell by this name too, to learn where the keys are.
        let name = control::listener_name(&addr);
        let (doorbell, doorbell_handle) = Shared::construct(&name).map_err(failed())?;
        let listener = Listener::construct(&name).map_err(failed())?;
        let poller = Poller::construct().map_err(failed())?;
        poller.watch(&listener, Source::Listener.into()).map_err(failed())?;
        let wake_socket = Arc::new(WakeSocket::construct().map_err(failed())?);
        wake_socket.watch(&poller, Source::WakeSocket.into()).map_err(failed())?;
        Ok(Self {
            outbound: Slab::new(),
            inbound: Slab::new(),
            polled: Vec::new(),
            doorbell,
            link_timer: LinkTimer::default(),
            last_route: 0,
            addr,
            paused: None,
            may_sleep: attr.may_sleep,
            has_network,
            rx_depth: attr.rx_depth.max(attr.cq_depth).try_into().unwrap_or(u32::MAX),
            is_armed: false,
            is_at_limit: false,
            must_accept: false,
            owner: efa_os::process::Owner::default(),
            routes: FxHashMap::default(),
            route_counts: FxHashMap::default(),
            declined_routes: FxHashSet::default(),
            declined_peers: FxHashSet::default(),
            blocked: Vec::new(),
            grown: Vec::new(),
            pending_links: Slab::new(),
            dead_peers: Vec::new(),
            ready_keys: Vec::new(),
            next_scan: 0,
            next_live: 0,
            next_shrink: Duration::ZERO,
            doorbell_handle,
            listener,
            poller,
            exit_watches: ExitWatches::default(),
            exit_pipe: ExitPipe::construct().map_err(failed())?,
            wake_socket,
        })
    }

    pub(crate) fn publish_keys(&mut self, keys: &KeyTable) {
        keys.handle_number().into_iter().for_each(|number| self.doorbell.publish_key_table(number));
    }

    pub(crate) fn count_accesses(&mut self) {
        self.doorbell.count_accesses();
    }

    #[inline(always)]
    pub(crate) fn peer_memory(
        &mut self,
        route: &Route,
    ) -> Option<(&mut PeerMemory, RingState<'_>)> {
        self.outbound.get_mut(route.index as usize)?.as_mut()?.peer_memory()
    }

    pub(crate) fn check_peers(&mut self) {
        self.must_accept = true;
        self.link_timer.expire();
    }

    /// Returns the error for a route that has no ring.
    #[cold]
    fn route_fault(&self, index: usize) -> PostError {
        let is_declined = self.declined_routes.contains(&index);
        PostError::Failed(if is_declined { Fault::DECLINED } else { Fault::RESET })
    }

    /// Posts a packet for which the ring has no room, if its reader has stopped polling.
    #[cold]
    fn send_overflow<F: FillResult>(
        &mut self,
        index: usize,
        len: usize,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let out = self.outbound[index].as_mut().filter(|_| len <= MAX_OVERFLOW_PACKET);
        let out =
            out.and_then(|out| out.is_stalled().then_some(out)).ok_or(PostError::RouteFull)?;
        if out.writer.push_overflow(&out.ring, (len, self.rx_depth), fill)? {
            out.notify();
        }
        Ok(())
    }

    /// Records that a send found a ring full. A ring that is out of bulk space grows, if it may.
    #[cold]
    fn on_ring_full(&mut self, index: usize) {
        let Some(Some(out)) = self.outbound.get_mut(index) else { return };
        out.writer.record_full();
        if !out.writer.is_out_of_cells() && !out.writer.is_grown() && self.grown.len() < MAX_GROWN {
            out.writer.grow();
            self.grown.push(index);
        }
        if !std::mem::replace(&mut out.is_blocked, true) {
            self.blocked.push(index);
        }
    }

    /// The work that a poll does only occasionally.
    #[cold]
    fn housekeeping(&mut self, sink: &mut impl Sink) {
        self.disarm();
        self.scan_next_ring();
        let now = efa_os::host::now();
        if self.link_timer.is_due(now) {
            self.poll_links(sink);
            self.stop_polling_idle();
            self.shrink_idle(now);
        }
    }

    fn shrink_idle(&mut self, now: Duration) {
        if now >= self.next_shrink {
            self.next_shrink = now + Duration::from_millis(250);
            let outbound = &mut self.outbound;
            self.grown.retain(|&i| outbound[i].as_mut().is_some_and(|out| !out.shrink_if_idle()));
        }
    }
}

impl Drop for ShmQp {
    fn drop(&mut self) {
        if self.owner.is_this_process() {
            // Accept pending peers, so that they too see a clean close and not a crash.
            self.accept(None::<&mut NoSink>);
            self.inbound.iter().for_each(|(_, inbound)| inbound.mark_closed());
            let outbound = self.outbound.iter().filter_map(|(_, out)| out.as_ref());
            outbound.for_each(|out| out.channel.end(&out.ring, WRITER_CLOSED));
        }
    }
}

impl Qp for ShmQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    #[inline]
    fn caps(&self) -> &Caps {
        &CAPS
    }

    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        if let Some(&index) = self.routes.get(&to.id()) {
            self.remove_if_declined(index);
        }
        if self.declined_peers.remove(&to.id()) {
            let declined = io::Error::other(Fault::DECLINED);
            return Err(Error::os("keep a ring to a local peer")(declined));
        }
        let index = match self.routes.get(&to.id()) {
            Some(&index) => index,
            None => self.connect(to)?,
        };
        *self.route_counts.entry(index).or_default() += 1;
        Ok(Route { index: index as u32, is_shm: true })
    }

    /// The ring to a live peer stays, since ending it would tell the peer that we are gone.
    fn route_release(&mut self, route: Route) {
        let index = route.index as usize;
        if let Some(count) = self.route_counts.get_mut(&index) {
            *count = count.saturating_sub(1);
            self.forget_if_unused(index);
        }
    }

    #[inline(always)]
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let index = route.index as usize;
        let Some(Some(out)) = self.outbound.get_mut(index) else {
            return Err(self.route_fault(index));
        };
        if packet.tail.is_some() {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if packet.len > MAX_PACKET {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        if out.writer.is_closed(&out.ring) {
            // Not a failure yet: the next poll reports the peer's last packets, and then its end.
            if !self.dead_peers.contains(&out.to) {
                self.dead_peers.push(out.to);
            }
            self.link_timer.expire();
            return Err(PostError::RouteFull);
        }
        let Some(slot) = out.writer.reserve(&out.ring, packet.len, packet.header_len) else {
            self.on_ring_full(index);
            return if packet.will_retry {
                Err(PostError::RouteFull)
            } else {
                self.send_overflow(index, packet.len, fill)
            };
        };
        self.last_route = index;
        if out.writer.push(&out.ring, slot, fill)? {
            out.notify();
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) {}

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        if self.link_timer.tick() {
            self.housekeeping(sink);
        }
        if self.doorbell.is_pending() {
            self.service_doorbell();
        }
        for &index in &self.polled {
            let inbound = &mut self.inbound[index];
            let polled = inbound.poll(sink);
            if matches!(polled, Ok(true)) {
                if let Some(Some(out)) = self.outbound.get_mut(self.last_route) {
                    out.writer.prefetch_for_answer(&out.ring);
                }
            } else if polled.is_err() && inbound.poll_overflow(sink).is_err() {
                tracing::warn!(peer = %inbound.from, "dropping a peer whose ring is corrupt");
                self.dead_peers.push(inbound.from);
                self.link_timer.expire();
            }
        }
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        self.disarm();
        self.polled.extend(self.paused.take().unwrap_or_default());
        self.paused = is_paused.then(|| std::mem::take(&mut self.polled));
    }

    fn arm(&mut self) -> bool {
        self.may_sleep && self.prepare_to_sleep()
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        Some(self.poller.wait_handle())
    }
}
