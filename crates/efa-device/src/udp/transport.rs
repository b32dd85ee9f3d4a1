//! The protocol of one endpoint. It is given datagrams and the time, and does no I/O.

#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
#[cfg(any(feature = "fuzz", all(test, not(loom))))]
#[cfg_attr(not(test), allow(dead_code))]
mod testbed;
#[cfg(all(test, not(loom)))]
mod tests;

use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::backlog::Event;
use super::buffers::Buffers;
use super::burst::Wire;
use super::header::{self, Flags, Header};
use super::iface;
use super::peer::{Common, Flush, Peer, PeerState};
use super::run::Run;
use super::send_stream::{PREFIX, Packet};
use super::tail::Tail;
use super::{NEVER, Nanos, SECOND};
use crate::{Addr, Fault, FillResult, Origin, PostError, QpAttr, Reader, Sink, Writer};

/// The most unknown peers: those that have sent to us, and to which we have never had a route.
const MAX_UNKNOWN_PEERS: usize = 16_384;
/// After this many wrong connids in a second, no new peer is taken for the rest of it. Guessing a
/// connid then takes weeks.
const MAX_BAD_CONNIDS: u32 = 256;
/// The most bytes that may be posted for one peer.
const MAX_QUEUED: u64 = 4 << 20;
/// This many packets may be posted to each peer, even if stalled peers fill the send queue.
const RESERVE: usize = 16;

/// What the datagrams of one read ask of the reader.
#[derive(Debug, Default)]
pub(super) struct Received {
    /// An acknowledgement should be sent before the next read.
    pub(super) needs_ack: bool,
    /// Their sender is sending more.
    pub(super) has_more: bool,
}

#[derive(Debug, Default)]
pub(super) struct Transport {
    peers: Vec<Peer>,
    /// The indexes in `peers` that can be reused.
    vacant: Vec<usize>,
    by_addr: FxHashMap<(SocketAddr, u32), usize>,
    /// The last peer heard from, which saves a lookup.
    recent: usize,
    unknown_peers: usize,
    /// How many datagrams had a wrong connid, in the second that began at this time.
    bad_connids: (u32, Nanos),
    /// The peers that may have something to send, and those that have a timer running.
    ready: Vec<usize>,
    timed: Vec<usize>,
    /// No peer's timer expires before this time.
    timers_due: Nanos,
    /// When idle peers are next checked.
    keepalive_due: Nanos,
    /// Bit `n` is set once a datagram of protocol version `n` has been warned about.
    warned_versions: u16,
    has_posted: bool,
    is_closing: bool,
    pub(super) common: Common,
}

impl Transport {
    pub(super) fn construct(connid: u32, attr: &QpAttr, timeout: Nanos) -> Self {
        let (tx_depth, rx_depth) = (attr.tx_depth.max(2), attr.rx_depth.max(1));
        let attr = QpAttr { tx_depth, rx_depth, ..attr.clone() };
        let common = Common { connid, attr, timeout, ..Common::default() };
        Self { timers_due: NEVER, keepalive_due: NEVER, common, ..Self::default() }
    }

    /// Returns the index of the peer at `socket` with `connid`, and counts a route. Nothing is
    /// sent.
    pub(super) fn route(&mut self, socket: SocketAddr, connid: u32) -> usize {
        let index = self.by_addr.get(&(socket, connid)).copied();
        let index = index.unwrap_or_else(|| self.add(socket, connid));
        self.unknown_peers -=
            usize::from(!std::mem::replace(&mut self.peers[index].is_routed, true));
        self.peers[index].routes += 1;
        index
    }

    /// Undoes one [`route`](Self::route). A live peer's state stays, since it may send again.
    pub(super) fn unroute(&mut self, index: usize) {
        if let Some(peer) = self.peers.get_mut(index) {
            peer.routes = peer.routes.saturating_sub(1);
        }
    }

    fn add(&mut self, socket: SocketAddr, connid: u32) -> usize {
        let index = self.vacant.pop().unwrap_or(self.peers.len());
        let addr = Addr { gid: iface::gid(socket.ip()), qpn: socket.port(), connid, host: 0 };
        let peer = Peer::construct(addr, socket, index);
        match self.peers.get_mut(index) {
            Some(place) => *place = peer,
            None => self.peers.push(peer),
        }
        self.by_addr.insert((socket, connid), index);
        self.unknown_peers += 1;
        index
    }

    /// Queues a packet of `len` bytes that `fill` writes, then `tail`. The caller checked the size.
    #[inline]
    pub(super) fn post<F: FillResult>(
        &mut self,
        (index, token): (usize, u64),
        (len, tail): (usize, Tail),
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let peer = self.peers.get_mut(index).ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        if let PeerState::Gone(fault) = peer.state {
            return Err(PostError::Failed(fault));
        }
        let (count, depth) = (peer.tx.count(), self.common.attr.tx_depth);
        let limit =
            if self.common.outstanding < depth { depth / 2 } else { RESERVE.min(depth / 2) };
        if count >= limit || peer.tx.span.end - peer.tx.span.start >= MAX_QUEUED {
            return Err(PostError::RouteFull);
        }
        if self.common.outstanding >= depth && !self.common.backlog.is_empty() {
            return Err(PostError::QueueFull);
        }
        peer.tx.push(Packet::new(token, (len, tail), fill, &mut self.common.buffers)?);
        self.common.outstanding += 1;
        self.has_posted = true;
        self.mark_ready(index);
        Ok(())
    }

    fn mark_ready(&mut self, index: usize) {
        if !std::mem::replace(&mut self.peers[index].is_ready, true) {
            self.ready.push(index);
        }
    }

    /// Handles the datagrams of one read. Each packet is offered to `take`, and waits for
    /// [`report`](Self::report) if that returns `false`.
    pub(super) fn receive(
        &mut self,
        now: Nanos,
        (from, mut datagrams): (SocketAddr, &[u8]),
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> Received {
        let mut received = Received::default();
        while let Some(run) = Run::parse(&mut datagrams) {
            let Some(index) = self.identify(now, from, &run.header) else { continue };
            self.recent = index;
            self.mark_ready(index);
            self.keepalive_due = self.keepalive_due.min(now + self.common.keepalive());
            self.peers[index].receive(now, &run, &mut self.common, take);
            received.needs_ack |= self.peers[index].acks.is_urgent();
            received.has_more = run.header.flags.contains(Flags::MORE);
        }
        if let Some(version) = header::other_version(datagrams, self.common.connid) {
            self.warn_of_version(from, version);
        }
        received
    }

    #[cold]
    fn warn_of_version(&mut self, from: SocketAddr, version: u8) {
        if self.warned_versions & 1 << version == 0 {
            self.warned_versions |= 1 << version;
            tracing::warn!(
                "dropping datagrams from {from}: it has version {version} of the udp protocol, and \
                 this build has version {}; use one build of efa-rs on all hosts",
                header::VERSION
            );
        }
    }

    fn identify(&mut self, now: Nanos, from: SocketAddr, header: &Header) -> Option<usize> {
        let is_recent = now < self.bad_connids.1 + SECOND;
        if header.to != self.common.connid {
            self.bad_connids = if is_recent {
                (self.bad_connids.0.saturating_add(1), self.bad_connids.1)
            } else {
                (1, now)
            };
            return None;
        }
        let key = (from, header.from);
        if self.peers.get(self.recent).is_some_and(|peer| (peer.socket, peer.addr.connid) == key) {
            return Some(self.recent);
        }
        let is_under_scan = is_recent && self.bad_connids.0 >= MAX_BAD_CONNIDS;
        let may_add = !self.is_closing
            && !is_under_scan
            && self.unknown_peers < MAX_UNKNOWN_PEERS
            && !header.flags.contains(Flags::LAST);
        self.by_addr.get(&key).copied().or_else(|| may_add.then(|| self.add(from, header.from)))
    }

    /// Handles an ICMP port-unreachable error for `socket`.
    pub(super) fn on_port_unreachable(&mut self, socket: SocketAddr) {
        for &index in &self.timed {
            if self.peers[index].socket == socket {
                self.peers[index].on_port_unreachable(&mut self.common);
            }
        }
    }

    /// Records a poll. Two polls with no post in between end the coalescing of sends.
    pub(super) fn on_poll(&mut self) {
        if !std::mem::take(&mut self.has_posted) {
            self.common.idle_polls += 1;
        }
    }

    /// Sends the posted packets, and the acknowledgements that are due.
    pub(super) fn transmit(&mut self, now: Nanos, flush: Flush, wire: &mut impl Wire) {
        self.ready.retain(|&index| {
            let peer = &mut self.peers[index];
            peer.transmit(now, flush, &mut self.common, wire);
            self.timers_due = self.timers_due.min(peer.due());
            if peer.due() != NEVER && !std::mem::replace(&mut peer.is_timed, true) {
                self.timed.push(index);
            }
            // A peer that is holding packets for coalescing is checked at each call.
            peer.is_ready = peer.is_holding();
            peer.is_ready
        });
    }

    /// Marks the peers whose timers have expired for the next [`transmit`](Self::transmit). Handle
    /// received datagrams first, since they may stop those timers.
    pub(super) fn expire(&mut self, now: Nanos, flush: Flush) {
        if now >= self.timers_due || flush == Flush::Immediate {
            self.timers_due = NEVER;
            self.timed.retain(|&index| {
                let peer = &mut self.peers[index];
                if peer.due() <= now || (flush == Flush::Immediate && peer.acks.is_pending()) {
                    self.ready.extend((!peer.is_ready).then_some(index));
                    peer.is_ready = true;
                } else {
                    self.timers_due = self.timers_due.min(peer.due());
                }
                peer.is_timed = peer.due() != NEVER;
                peer.is_timed
            });
        }
        if now >= self.keepalive_due {
            self.check_idle_peers(now);
        }
    }

    #[cold]
    fn check_idle_peers(&mut self, now: Nanos) {
        let has_peers = self.peers.iter().any(|peer| peer.state == PeerState::Open);
        self.keepalive_due = if has_peers { now + self.common.keepalive() / 2 } else { NEVER };
        for index in 0..self.peers.len() {
            if self.peers[index].schedule_keepalive(now, &self.common) {
                self.mark_ready(index);
            } else if self.peers[index].is_removable(now, &self.common) {
                self.remove(index);
            }
        }
        if now >= self.common.used_at + self.common.keepalive() {
            self.common.buffers = Buffers::default();
        }
    }

    fn remove(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        self.by_addr.remove(&(peer.socket, peer.addr.connid));
        self.unknown_peers -= usize::from(!peer.is_routed);
        (peer.has_closed, self.recent) = (false, usize::MAX);
        self.vacant.push(index);
    }

    /// Returns when [`expire`](Self::expire) must next be called.
    pub(super) fn due(&self) -> Nanos {
        self.timers_due.min(self.keepalive_due)
    }

    pub(super) fn has_events(&self) -> bool {
        !self.common.backlog.is_empty()
    }

    /// Reports events from the backlog, until `budget` is spent.
    pub(super) fn report(&mut self, sink: &mut impl Sink, budget: &mut usize) {
        while *budget > 0
            && let Some(event) = self.common.backlog.pop()
        {
            *budget -= 1;
            match event {
                Event::Received(index, packet) => {
                    let Peer { addr, peer_hint, .. } = &mut self.peers[index];
                    sink.received(Origin::named(addr, peer_hint), Reader::from(&packet[..]));
                    self.common.buffers.recycle(packet);
                }
                Event::Delivered(token) => {
                    self.common.outstanding -= 1;
                    sink.completed(token, Ok(()), Reader::from(&[][..]));
                }
                Event::Failed(token, fault, head) => {
                    self.common.outstanding -= 1;
                    let unsent = if fault == Fault::RNR { &head[PREFIX..] } else { &[] };
                    sink.completed(token, Err(fault), Reader::from(unsent));
                    self.common.buffers.recycle(head);
                }
                Event::Gone(index) => match &self.peers[index] {
                    peer if !peer.has_sent() => {
                        sink.unreachable(&peer.addr, peer.state == PeerState::Gone(Fault::NO_QP))
                    }
                    peer if peer.state == PeerState::Gone(Fault::NO_QP) => sink.closed(&peer.addr),
                    peer => sink.gone(&peer.addr),
                },
            }
        }
    }

    /// Drops all outstanding sends, and schedules a `CLOSE` to each peer.
    pub(super) fn begin_close(&mut self, now: Nanos) {
        self.is_closing = true;
        for index in 0..self.peers.len() {
            self.peers[index].begin_close(now);
            self.mark_ready(index);
        }
    }

    /// Whether every peer has confirmed our `CLOSE`.
    pub(super) fn is_closed(&self) -> bool {
        self.timed.iter().all(|&index| self.peers[index].state != PeerState::Closing)
    }
}
