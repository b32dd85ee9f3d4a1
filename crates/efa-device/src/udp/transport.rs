//! The protocol of one endpoint. It is told what arrived and what time it is, and does no I/O.

#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
#[cfg(any(feature = "fuzz", all(test, not(loom))))]
#[cfg_attr(not(test), allow(dead_code))]
mod lab;
#[cfg(all(test, not(loom)))]
mod tests;

use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::backlog::{Backlog, Event};
use super::buffers::Buffers;
use super::burst::Wire;
use super::header::{Flags, Header};
use super::iface;
use super::outbox::{PREFIX, Packet};
use super::peer::{Common, Haste, Life, Peer};
use super::tail::Tail;
use super::{NEVER, Nanos, SECOND};
use crate::{Addr, Fault, FillResult, Origin, PostError, QpAttr, Reader, Sink, Writer};

/// How many peers may have written to an endpoint whose owner has never had a route to them.
const MAX_STRANGERS: usize = 16_384;
/// After this many wrong connids in a second, no new peer is taken for the rest of it. Guessing a
/// connid then takes weeks.
const MAX_GUESSES: u32 = 256;
/// The most bytes that may be posted for one peer.
const MAX_QUEUED: u64 = 4 << 20;
/// So many packets may be posted for each peer, even if others that have stalled fill the queue.
const RESERVE: usize = 16;

#[derive(Debug)]
pub(super) struct Transport {
    peers: Vec<Peer>,
    /// Places in `peers` that can be used again.
    vacant: Vec<usize>,
    by_name: FxHashMap<(SocketAddr, u32), usize>,
    /// The last to be heard from, which saves a lookup.
    recent: usize,
    strangers: usize,
    /// How many datagrams had a wrong connid, in the second that began at this time.
    guesses: (u32, Nanos),
    /// The peers that have been posted for or heard from, and those that have a timer running.
    ready: Vec<usize>,
    timed: Vec<usize>,
    /// No timer of theirs runs out before this.
    timers_due: Nanos,
    /// When quiet peers are next looked for.
    round_due: Nanos,
    has_posted: bool,
    is_leaving: bool,
    common: Common,
}

impl Transport {
    pub(super) fn construct(connid: u32, attr: &QpAttr, timeout: Nanos) -> Self {
        let (tx_depth, rx_depth) = (attr.tx_depth.max(2), attr.rx_depth.max(1));
        let common = Common {
            connid,
            attr: QpAttr { tx_depth, rx_depth, ..attr.clone() },
            timeout,
            is_paused: false,
            backlog: Backlog::default(),
            buffers: Buffers::default(),
            staging: Vec::new(),
            held: 0,
            outstanding: 0,
            lulls: 0,
            retransmissions: 0,
            used_at: 0,
        };
        Self {
            peers: Vec::new(),
            vacant: Vec::new(),
            by_name: FxHashMap::default(),
            recent: 0,
            strangers: 0,
            guesses: (0, 0),
            ready: Vec::new(),
            timed: Vec::new(),
            timers_due: NEVER,
            round_due: NEVER,
            has_posted: false,
            is_leaving: false,
            common,
        }
    }

    /// The index of the peer at `socket` with `connid`. Nothing is sent.
    pub(super) fn route(&mut self, socket: SocketAddr, connid: u32) -> usize {
        let index = self.by_name.get(&(socket, connid)).copied();
        let index = index.unwrap_or_else(|| self.add(socket, connid));
        self.strangers -= usize::from(!std::mem::replace(&mut self.peers[index].is_routed, true));
        self.peers[index].routes += 1;
        index
    }

    pub(super) fn retransmissions(&self) -> u64 {
        self.common.retransmissions
    }

    /// Undoes one [`route`](Self::route). A peer that lives stays, since it does not know.
    pub(super) fn unroute(&mut self, index: usize) {
        self.peers
            .get_mut(index)
            .into_iter()
            .for_each(|it| it.routes = it.routes.saturating_sub(1));
    }

    fn add(&mut self, socket: SocketAddr, connid: u32) -> usize {
        let index = self.vacant.pop().unwrap_or(self.peers.len());
        let addr = Addr { gid: iface::gid(socket.ip()), qpn: socket.port(), connid, host: 0 };
        let peer = Peer::construct(addr, socket, index);
        match self.peers.get_mut(index) {
            Some(place) => *place = peer,
            None => self.peers.push(peer),
        }
        self.by_name.insert((socket, connid), index);
        self.strangers += 1;
        index
    }

    /// Queues a packet of `len` bytes that `fill` writes, and `tail`. Together they fit.
    #[inline]
    pub(super) fn post<F: FillResult>(
        &mut self,
        (index, token): (usize, u64),
        (len, tail): (usize, Tail),
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let peer = self.peers.get_mut(index).ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        if let Life::Gone(fault) = peer.life {
            return Err(PostError::Failed(fault));
        }
        let (count, depth) = (peer.outbox.count(), self.common.attr.tx_depth);
        let limit =
            if self.common.outstanding < depth { depth / 2 } else { RESERVE.min(depth / 2) };
        if count >= limit || peer.outbox.span.end - peer.outbox.span.start >= MAX_QUEUED {
            return Err(PostError::RouteFull);
        }
        if self.common.outstanding >= depth && !self.common.backlog.is_empty() {
            return Err(PostError::QueueFull);
        }
        peer.outbox.push(Packet::new(token, (len, tail), fill, &mut self.common.buffers)?);
        self.common.outstanding += 1;
        self.has_posted = true;
        self.wake(index);
        Ok(())
    }

    fn wake(&mut self, index: usize) {
        if !std::mem::replace(&mut self.peers[index].is_ready, true) {
            self.ready.push(index);
        }
    }

    /// Handles datagrams that one read has returned. `take` may have their packets at once; those
    /// that it declines wait for [`report`](Self::report). Returns whether the sender should be
    /// answered before more is read.
    pub(super) fn receive(
        &mut self,
        now: Nanos,
        (from, mut datagrams): (SocketAddr, &[u8]),
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> bool {
        let mut is_urgent = false;
        while let Some((header, bytes)) = Header::parse(&mut datagrams) {
            let Some(index) = self.identify(now, from, &header) else { continue };
            self.recent = index;
            self.wake(index);
            self.round_due = self.round_due.min(now + self.common.keepalive());
            self.peers[index].receive(now, (&header, bytes), &mut self.common, take);
            is_urgent |= self.peers[index].receipts.is_urgent();
        }
        is_urgent
    }

    fn identify(&mut self, now: Nanos, from: SocketAddr, header: &Header) -> Option<usize> {
        let is_recent = now < self.guesses.1 + SECOND;
        if header.to != self.common.connid {
            self.guesses = if is_recent {
                (self.guesses.0.saturating_add(1), self.guesses.1)
            } else {
                (1, now)
            };
            return None;
        }
        let name = (from, header.from);
        if self.peers.get(self.recent).is_some_and(|peer| (peer.socket, peer.addr.connid) == name) {
            return Some(self.recent);
        }
        let is_guessed_at = is_recent && self.guesses.0 >= MAX_GUESSES;
        let is_welcome = !self.is_leaving
            && !is_guessed_at
            && self.strangers < MAX_STRANGERS
            && !header.flags.contains(Flags::LAST);
        self.by_name.get(&name).copied().or_else(|| is_welcome.then(|| self.add(from, header.from)))
    }

    pub(super) fn pause_receiving(&mut self, is_paused: bool) {
        self.common.is_paused = is_paused;
    }

    /// A host says that nothing listens at `socket`.
    pub(super) fn on_bounce(&mut self, socket: SocketAddr) {
        for &index in &self.timed {
            if self.peers[index].socket == socket {
                self.peers[index].on_bounce(&mut self.common);
            }
        }
    }

    /// The owner polls. If it has posted nothing since it last did, its run of sends is over.
    pub(super) fn note_poll(&mut self) {
        if !std::mem::take(&mut self.has_posted) {
            self.common.lulls += 1;
        }
    }

    /// Sends what has been posted, and the answers to what has come.
    pub(super) fn transmit(&mut self, now: Nanos, haste: Haste, wire: &mut impl Wire) {
        self.ready.retain(|&index| {
            let peer = &mut self.peers[index];
            peer.transmit(now, haste, &mut self.common, wire);
            self.timers_due = self.timers_due.min(peer.due());
            if peer.due() != NEVER && !std::mem::replace(&mut peer.is_timed, true) {
                self.timed.push(index);
            }
            // One that holds packets back looks again at each call.
            peer.is_ready = peer.is_holding();
            peer.is_ready
        });
    }

    /// Has the next [`transmit`](Self::transmit) serve the peers whose time has come. What has
    /// arrived should be handled first, since it may be the answer that they wait for.
    pub(super) fn expire(&mut self, now: Nanos, haste: Haste) {
        if now >= self.timers_due || haste == Haste::Now {
            self.timers_due = NEVER;
            self.timed.retain(|&index| {
                let peer = &mut self.peers[index];
                if peer.due() <= now || (haste == Haste::Now && peer.receipts.is_owed()) {
                    self.ready.extend((!peer.is_ready).then_some(index));
                    peer.is_ready = true;
                } else {
                    self.timers_due = self.timers_due.min(peer.due());
                }
                peer.is_timed = peer.due() != NEVER;
                peer.is_timed
            });
        }
        if now >= self.round_due {
            self.check_on_peers(now);
        }
    }

    #[cold]
    fn check_on_peers(&mut self, now: Nanos) {
        let has_peers = self.peers.iter().any(|peer| peer.life == Life::Open);
        self.round_due = if has_peers { now + self.common.keepalive() / 2 } else { NEVER };
        for index in 0..self.peers.len() {
            if self.peers[index].check_on(now, &self.common) {
                self.wake(index);
            } else if self.peers[index].is_forgettable(now, &self.common) {
                self.forget(index);
            }
        }
        if now >= self.common.used_at + self.common.keepalive() {
            self.common.buffers = Buffers::default();
        }
    }

    fn forget(&mut self, index: usize) {
        let peer = &mut self.peers[index];
        self.by_name.remove(&(peer.socket, peer.addr.connid));
        self.strangers -= usize::from(!peer.is_routed);
        (peer.has_closed, self.recent) = (false, usize::MAX);
        self.vacant.push(index);
    }

    /// When [`expire`](Self::expire) is next needed.
    pub(super) fn due(&self) -> Nanos {
        self.timers_due.min(self.round_due)
    }

    /// When data last came or went.
    pub(super) fn used_at(&self) -> Nanos {
        self.common.used_at
    }

    pub(super) fn has_events(&self) -> bool {
        !self.common.backlog.is_empty()
    }

    /// Reports what has waited, until `budget` is spent.
    pub(super) fn report(&mut self, sink: &mut impl Sink, budget: &mut usize) {
        while *budget > 0
            && let Some(event) = self.common.backlog.pop()
        {
            *budget -= 1;
            match event {
                Event::Received(index, packet) => {
                    let Peer { addr, peer_hint, .. } = &mut self.peers[index];
                    sink.received(Origin::named(addr, peer_hint), Reader::from(&packet[..]));
                    self.common.buffers.give(packet);
                }
                Event::Delivered(token) => {
                    self.common.outstanding -= 1;
                    sink.completed(token, Ok(()), Reader::from(&[][..]));
                }
                Event::Failed(token, fault, head) => {
                    self.common.outstanding -= 1;
                    let unsent = if fault == Fault::RNR { &head[PREFIX..] } else { &[] };
                    sink.completed(token, Err(fault), Reader::from(unsent));
                    self.common.buffers.give(head);
                }
                Event::Gone(index) => match &self.peers[index] {
                    peer if !peer.has_sent() => {
                        sink.unreachable(&peer.addr, peer.life == Life::Gone(Fault::NO_QP))
                    }
                    peer if peer.life == Life::Gone(Fault::NO_QP) => sink.closed(&peer.addr),
                    peer => sink.gone(&peer.addr),
                },
            }
        }
    }

    /// Ends all requests, and begins to tell the peers.
    pub(super) fn leave(&mut self, now: Nanos) {
        self.is_leaving = true;
        for index in 0..self.peers.len() {
            self.peers[index].leave(now);
            self.wake(index);
        }
    }

    /// Whether every peer knows that, and which of its packets were taken.
    pub(super) fn has_left(&self) -> bool {
        self.timed.iter().all(|&index| self.peers[index].life != Life::Closing)
    }
}
