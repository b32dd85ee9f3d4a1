//! All that is known of one other endpoint. It is kept while that may send, so that no packet comes twice.

mod receive;
mod transmit;

use std::net::SocketAddr;

use super::backlog::{Backlog, Event};
use super::buffers::Buffers;
use super::flight::Flight;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::receipts::Receipts;
use super::{NEVER, Nanos, SECOND};
use crate::{Addr, Fault, QpAttr};
pub(super) use transmit::Haste;

/// A port is closed once its host has said so this often with no word from it in between. One
/// report may be old, or may have overtaken the peer's last words.
const BOUNCES: u8 = 3;

/// What an endpoint's peers share.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) connid: u32,
    pub(super) attr: QpAttr,
    /// How long a peer may leave us without an answer.
    pub(super) timeout: Nanos,
    /// Every packet is refused.
    pub(super) is_paused: bool,
    pub(super) backlog: Backlog,
    pub(super) buffers: Buffers,
    /// Where a burst is put together.
    pub(super) staging: Vec<u8>,
    /// The memory of bytes that came early.
    pub(super) held: usize,
    /// How many packets have been posted and not reported.
    pub(super) outstanding: usize,
    /// How often the owner has polled twice without posting in between.
    pub(super) lulls: u64,
    /// When data last came or went.
    pub(super) used_at: Nanos,
    pub(super) retransmissions: u64,
}

impl Common {
    /// How often a quiet peer is asked whether it is there.
    pub(super) fn keepalive(&self) -> Nanos {
        (self.timeout / 8).min(2 * SECOND)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// We are closing, and it has not yet confirmed that it knows.
    Closing,
    /// Sends to it fail like this.
    Gone(Fault),
}

/// The wait for an answer to what is in flight.
#[derive(Debug)]
struct Vigil {
    /// When to ping, and after how long a wait that is.
    due: Nanos,
    wait: Nanos,
    pings: u32,
    /// The sum of the waits since a packet was last delivered or refused, or none was owed. So a
    /// process that was suspended does not hold that against a peer.
    silence: Nanos,
}

impl Default for Vigil {
    fn default() -> Self {
        Self { due: NEVER, wait: 0, pings: 0, silence: 0 }
    }
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) addr: Addr,
    pub(super) socket: SocketAddr,
    pub(super) index: usize,
    pub(super) peer_hint: u32,
    pub(super) life: Life,
    /// The owner has had a route to it.
    pub(super) is_routed: bool,
    /// How many it has now.
    pub(super) routes: u32,
    /// It, or its host, has said that its port is closed.
    pub(super) has_closed: bool,
    /// Whether it is on the transport's list of peers to serve, and of those with a timer.
    pub(super) is_ready: bool,
    pub(super) is_timed: bool,
    heard_at: Option<Nanos>,
    bounces: u8,
    /// It has given no answer for the timeout, and none since.
    is_unresponsive: bool,
    /// Where our stream went on after its packets last failed that way.
    skipped_to: Option<u64>,
    pub(super) outbox: Outbox,
    flight: Flight,
    epoch: u32,
    vigil: Vigil,
    /// How often in a row it has had no receive posted, and when to try again.
    refusals: u32,
    resume_at: Option<Nanos>,
    run: transmit::Run,

    inbox: Inbox,
    pub(super) receipts: Receipts,
}

impl Peer {
    pub(super) fn construct(addr: Addr, socket: SocketAddr, index: usize) -> Self {
        Self {
            addr,
            socket,
            index,
            peer_hint: 0,
            life: Life::Open,
            is_routed: false,
            routes: 0,
            has_closed: false,
            is_ready: false,
            is_timed: false,
            heard_at: None,
            bounces: 0,
            is_unresponsive: false,
            skipped_to: None,
            outbox: Outbox::default(),
            flight: Flight::default(),
            epoch: 0,
            vigil: Vigil::default(),
            refusals: 0,
            resume_at: None,
            run: transmit::Run::default(),
            inbox: Inbox::default(),
            receipts: Receipts::default(),
        }
    }

    /// When it next needs to be served.
    pub(super) fn due(&self) -> Nanos {
        let held = self.resume_at.or(self.run.held_until).unwrap_or(NEVER);
        self.vigil.due.min(self.receipts.due).min(held)
    }

    pub(super) fn is_holding(&self) -> bool {
        self.run.held_until.is_some()
    }

    /// Has a quiet peer pinged, so that its death shows even while we only wait for it.
    pub(super) fn check_on(&mut self, now: Nanos, common: &Common) -> bool {
        let quiet = self.heard_at.map_or(0, |heard_at| now.saturating_sub(heard_at));
        let is_due = self.life == Life::Open
            && !self.is_unresponsive
            && self.flight.is_empty()
            && quiet >= common.keepalive();
        if is_due {
            self.inbox.trim();
            self.vigil = Vigil { due: now, wait: quiet.min(2 * common.keepalive()), ..self.vigil };
        }
        is_due
    }

    /// Whether nothing names it, and its last datagram has had time to come.
    pub(super) fn is_forgettable(&self, now: Nanos, common: &Common) -> bool {
        let is_over = self.has_closed && self.heard_at.is_none_or(|at| now >= at + common.timeout);
        let is_idle = self.routes == 0 && !self.is_ready && !self.is_timed;
        is_over && is_idle && !common.backlog.names(self.index)
    }

    /// Its host says that its port is closed.
    pub(super) fn on_bounce(&mut self, common: &mut Common) {
        self.bounces = self.bounces.saturating_add(1);
        if self.bounces >= BOUNCES || self.life == Life::Closing {
            self.has_closed = true;
            self.bury(if self.heard_at.is_some() { Fault::RESET } else { Fault::NO_QP }, common);
        }
    }

    /// Ends its requests without completions, and has it told that we are closing.
    pub(super) fn leave(&mut self, now: Nanos) {
        if self.life == Life::Open && (self.heard_at.is_some() || self.flight.last_serial > 0) {
            self.life = Life::Closing;
            self.outbox.take_all();
            self.vigil = Vigil { due: now, ..Vigil::default() };
        }
    }

    /// Whether any of its packets have come this way.
    pub(super) fn has_sent(&self) -> bool {
        self.inbox.next() > 0
    }

    /// Fails its requests after the timeout. It may have any part of them, so the stream goes on beyond.
    fn time_out(&mut self, common: &mut Common) {
        let (end, has_answered) = (self.outbox.span.end, self.heard_at.is_some());
        self.fail_all(if has_answered { Fault::UNRESPONSIVE } else { Fault::UNREACHABLE }, common);
        (self.outbox.span, self.skipped_to, self.is_unresponsive) = (end..end, Some(end), true);
        self.flight.restart(end);
        self.inbox.refuse_early(&mut common.held);
        (self.vigil, self.run, self.resume_at) = Default::default();
    }

    /// Fails its requests, and keeps only what says which of its packets were delivered.
    fn bury(&mut self, fault: Fault, common: &mut Common) {
        if matches!(self.life, Life::Gone(_)) {
            return;
        }
        self.life = Life::Gone(fault);
        self.fail_all(fault, common);
        self.inbox.forget(&mut common.held);
        (self.flight, self.vigil, self.run, self.resume_at) = Default::default();
        if self.heard_at.is_some() {
            common.backlog.push(Event::Gone(self.index));
        }
    }

    fn fail_all(&mut self, fault: Fault, common: &mut Common) {
        for packet in self.outbox.take_all() {
            common.backlog.push(Event::Failed(packet.token, fault, packet.head));
        }
    }
}
