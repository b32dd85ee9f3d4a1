//! A shared-memory queue pair: its lifecycle and its message path.

mod contacts;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
#[cfg(all(test, not(loom)))]
mod tests;
mod watch;

use std::time::Duration;

use efa_os::ipc::{Handle, Link, Listener, Shared};
use efa_os::wait::{Poller, WaitHandle};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::doorbell::Doorbell;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::pace::Pace;
use super::ring::{MAX_OVERFLOW_PACKET, MAX_PACKET};
use super::{CAPS, KeyTable, PeerMemory, note};
use crate::{
    Addr, Caps, Error, Fault, FillResult, Gid, Outgoing, PostError, Qp, QpAttr, Remote, Route, Sge,
    Sink, Writer,
};
use contacts::{NoSink, Source};

/// How many rings may use their whole bulk area at once, which bounds an endpoint's memory.
const MAX_GROWN: usize = 12;

/// A queue pair on shared memory.
#[derive(Debug)]
pub struct ShmQp {
    /// By route. `None` once the peer has gone.
    outbound: Slab<Option<Outbound>>,
    inbound: Slab<Inbound>,
    /// The inbound rings that each poll looks at. The others ring the doorbell.
    watched: Vec<usize>,
    doorbell: Shared<Doorbell>,
    pace: Pace,

    addr: Addr,
    /// While receiving is paused, what would be `watched`. That is then empty.
    parked: Option<Vec<usize>>,
    may_sleep: bool,
    /// A network device has the same address, and can serve the peers that there is no room for.
    has_network: bool,
    /// How many packets it takes from each peer while nobody polls.
    rx_depth: u32,
    is_armed: bool,
    /// The last newcomer could not be admitted.
    is_at_limit: bool,
    /// A forked child that drops its copy must not close the rings.
    owner: efa_os::process::Owner,
    /// The outbound ring to each live peer.
    routes: FxHashMap<(Gid, u16, u32), usize>,
    /// How many routes share each outbound ring.
    route_counts: FxHashMap<usize, usize>,
    /// The routes whose ring its reader has declined.
    declined_routes: FxHashSet<usize>,
    /// Their peers, until a new route to each has been refused.
    declined_peers: FxHashSet<(Gid, u16, u32)>,
    /// Outbound rings that have refused a packet, until `arm` finds that they have more room.
    blocked: Vec<usize>,
    grown: Vec<usize>,
    /// Links whose first note has not come yet.
    strangers: Slab<Link>,
    /// Peers to report as gone.
    lost: Vec<Addr>,
    ready_keys: Vec<u64>,
    next_glance: usize,
    /// The outbound ring whose reader is next noted to be alive.
    next_live: usize,
    next_shrink: Duration,
    doorbell_handle: Handle,
    listener: Listener,
    poller: Poller,
}

impl ShmQp {
    /// Listens at `addr`, with a random mask added. With `has_network` it is a network queue pair's.
    pub(crate) fn construct(addr: Addr, attr: &QpAttr, has_network: bool) -> Result<Self, Error> {
        let failed = || Error::os::<std::io::Error>("open a shared-memory queue pair");
        // The C provider compares all bytes of an adapter's address with one that it builds from a packet.
        let mask = if addr.host == 0 { 0 } else { efa_os::host::random() << 32 };
        let addr = Addr { host: mask | u64::from(addr.host_id()), ..addr };
        // A peer finds the doorbell by this name too, to learn where the keys are.
        let name = note::listener_name(&addr);
        let (doorbell, doorbell_handle) = Shared::construct(&name).map_err(failed())?;
        let listener = Listener::construct(&name).map_err(failed())?;
        let poller = Poller::construct().map_err(failed())?;
        poller.watch(&listener, Source::Listener.into()).map_err(failed())?;
        Ok(Self {
            outbound: Slab::new(),
            inbound: Slab::new(),
            watched: Vec::new(),
            doorbell,
            pace: Pace::default(),
            addr,
            parked: None,
            may_sleep: attr.may_sleep,
            has_network,
            rx_depth: attr.rx_depth.max(attr.cq_depth).try_into().unwrap_or(u32::MAX),
            is_armed: false,
            is_at_limit: false,
            owner: efa_os::process::Owner::default(),
            routes: FxHashMap::default(),
            route_counts: FxHashMap::default(),
            declined_routes: FxHashSet::default(),
            declined_peers: FxHashSet::default(),
            blocked: Vec::new(),
            grown: Vec::new(),
            strangers: Slab::new(),
            lost: Vec::new(),
            ready_keys: Vec::new(),
            next_glance: 0,
            next_live: 0,
            next_shrink: Duration::ZERO,
            doorbell_handle,
            listener,
            poller,
        })
    }

    pub(crate) fn publish_keys(&mut self, keys: &KeyTable) {
        keys.handle_number().into_iter().for_each(|number| self.doorbell.publish_key_table(number));
    }

    pub(crate) fn count_accesses(&mut self) {
        self.doorbell.count_accesses();
    }

    pub(crate) fn peer_memory(&mut self, route: &Route) -> Option<&mut PeerMemory> {
        self.outbound.get_mut(route.index as usize)?.as_mut()?.peer_memory()
    }

    pub(crate) fn check_peers(&mut self) {
        self.pace.hurry();
    }

    /// Why a route has no ring.
    #[cold]
    fn route_fault(&self, index: usize) -> PostError {
        PostError::Failed(if self.declined_routes.contains(&index) {
            Fault::DECLINED
        } else {
            Fault::RESET
        })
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

    /// A ring that runs out of bulk room belongs to a busy pair, and grows if it may.
    #[cold]
    fn note_full(&mut self, index: usize) {
        let Some(Some(out)) = self.outbound.get_mut(index) else { return };
        out.writer.note_refusal();
        if !out.writer.is_out_of_cells() && !out.writer.is_grown() && self.grown.len() < MAX_GROWN {
            out.writer.grow();
            self.grown.push(index);
        }
        if !std::mem::replace(&mut out.is_blocked, true) {
            self.blocked.push(index);
        }
    }

    /// All that a poll does only now and then.
    #[cold]
    fn do_chores(&mut self, sink: &mut impl Sink) {
        self.disarm();
        self.glance();
        let now = efa_os::host::now();
        if self.pace.is_due(now) {
            self.poll_links(sink);
            self.unwatch_idle();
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
            // So that a newcomer, too, learns that this is no death.
            self.accept(None::<&mut NoSink>);
            self.inbound.iter().for_each(|(_, inbound)| inbound.mark_closed());
            let outbound = self.outbound.iter().filter_map(|(_, out)| out.as_ref());
            outbound.for_each(|out| note::send_bye(&out.link));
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
        self.routes
            .get(&to.id())
            .copied()
            .into_iter()
            .for_each(|index| _ = self.retire_if_declined(index));
        if self.declined_peers.remove(&to.id()) {
            return Err(Error::os("keep a ring to a local peer")(std::io::Error::other(
                Fault::DECLINED,
            )));
        }
        let index = match self.routes.get(&to.id()) {
            Some(&index) => index,
            None => self.connect(to)?,
        };
        *self.route_counts.entry(index).or_default() += 1;
        Ok(Route { index: index as u32, is_shm: true })
    }

    /// The ring to a live peer stays, since ending its link would tell the peer that we are gone.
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
            if !self.lost.contains(&out.to) {
                self.lost.push(out.to);
            }
            self.pace.hurry();
            return Err(PostError::RouteFull);
        }
        let Some(slot) = out.writer.reserve(&out.ring, packet.len, packet.header_len) else {
            self.note_full(index);
            return if packet.will_retry {
                Err(PostError::RouteFull)
            } else {
                self.send_overflow(index, packet.len, fill)
            };
        };
        if out.writer.push(&out.ring, slot, fill)? {
            out.notify();
        }
        Ok(())
    }

    fn read(&mut self, _: &Route, _: Sge, _: Remote, _: u64) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    fn write(
        &mut self,
        _: &Route,
        _: Sge,
        _: Remote,
        _: Option<u32>,
        _: u64,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    #[inline]
    fn flush(&mut self) {}

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        if self.pace.tick() {
            self.do_chores(sink);
        }
        if self.doorbell.is_pressed() {
            self.answer_doorbell();
        }
        for &index in &self.watched {
            let inbound = &mut self.inbound[index];
            if inbound.poll(sink).is_err() && inbound.poll_overflow(sink).is_err() {
                tracing::warn!(peer = %inbound.from, "dropping a peer whose ring is corrupt");
                self.lost.push(inbound.from);
                self.pace.hurry();
            }
        }
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        self.disarm();
        self.watched.extend(self.parked.take().unwrap_or_default());
        self.parked = is_paused.then(|| std::mem::take(&mut self.watched));
    }

    fn arm(&mut self) -> bool {
        self.may_sleep && self.prepare_to_sleep()
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        Some(self.poller.wait_handle())
    }

    fn now(&self) -> Duration {
        efa_os::host::now()
    }
}
