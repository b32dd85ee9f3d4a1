//! The state of one peer. It is kept while the peer may send, so that no packet is delivered twice.

mod receive;
mod transmit;

use std::net::SocketAddr;

use super::ack_state::AckState;
use super::backlog::{Backlog, Event};
use super::buffers::Buffers;
use super::header::VERSION;
use super::recovery::Recovery;
use super::recv_stream::RecvStream;
use super::send_stream::SendStream;
use super::{NEVER, Nanos, SECOND};
use crate::{Addr, Fault, QpAttr};
pub(super) use transmit::Flush;

/// A peer counts as dead after this many ICMP port-unreachable errors with no datagram from it in
/// between. A single error may be stale, or may have overtaken the peer's last datagrams.
const MAX_ICMP_ERRORS: u8 = 3;

/// The state that all peers of an endpoint share.
#[derive(Debug, Default)]
pub(super) struct Common {
    pub(super) connid: u32,
    pub(super) attr: QpAttr,
    /// How long a peer may stay silent before sends to it fail.
    pub(super) timeout: Nanos,
    /// Receiving is paused, so every packet gets an RNR NAK.
    pub(super) is_paused: bool,
    pub(super) backlog: Backlog,
    pub(super) buffers: Buffers,
    /// The buffer in which a burst is assembled.
    pub(super) staging: Vec<u8>,
    /// The memory that out-of-order segments take.
    pub(super) held: usize,
    /// How many sends have been posted and not yet reported complete.
    pub(super) outstanding: usize,
    /// How many polls had no post since the poll before.
    pub(super) idle_polls: u64,
    /// When data was last sent or received.
    pub(super) used_at: Nanos,
    pub(super) retransmissions: u64,
}

impl Common {
    /// Returns the interval at which an idle peer is pinged.
    pub(super) fn keepalive(&self) -> Nanos {
        (self.timeout / 8).min(2 * SECOND)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerState {
    Open,
    /// We are closing, and the peer has not yet confirmed that.
    Closing,
    /// The peer is gone, and sends to it fail with this fault.
    Gone(Fault),
}

/// The probe timeout (RFC 9002, section 6.2): when to ping if no acknowledgement arrives.
#[derive(Debug)]
struct ProbeTimer {
    /// When to ping, and the length of the wait that ends then.
    due: Nanos,
    wait: Nanos,
    pings: u32,
    /// The sum of the waits since the last progress of the stream. Unlike elapsed time, this does
    /// not grow while our process is suspended.
    silence: Nanos,
}

impl Default for ProbeTimer {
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
    pub(super) state: PeerState,
    /// The application has had a route to this peer.
    pub(super) is_routed: bool,
    /// How many routes to this peer exist now.
    pub(super) routes: u32,
    /// A `CLOSE` or ICMP has shown that the peer's port is closed.
    pub(super) has_closed: bool,
    /// Whether the peer is on the transport's `ready` list, and on its `timed` list.
    pub(super) is_ready: bool,
    pub(super) is_timed: bool,
    last_heard: Option<Nanos>,
    icmp_errors: u8,
    /// The peer was silent for the whole timeout, and has been since.
    is_unresponsive: bool,
    /// The offset at which our stream resumed after the last timeout.
    skipped_to: Option<u64>,
    pub(super) tx: SendStream,
    recovery: Recovery,
    /// How many RNR NAKs the stream has had. Each restarts it, and makes earlier segments stale.
    epoch: u32,
    pto: ProbeTimer,
    /// How many RNR NAKs have come in a row, and when to retry.
    rnr_count: u32,
    resume_at: Option<Nanos>,
    batch: transmit::Coalescing,

    rx: RecvStream,
    pub(super) acks: AckState,
}

impl Peer {
    pub(super) fn construct(addr: Addr, socket: SocketAddr, index: usize) -> Self {
        Self {
            addr,
            socket,
            index,
            peer_hint: 0,
            state: PeerState::Open,
            is_routed: false,
            routes: 0,
            has_closed: false,
            is_ready: false,
            is_timed: false,
            last_heard: None,
            icmp_errors: 0,
            is_unresponsive: false,
            skipped_to: None,
            tx: SendStream::default(),
            recovery: Recovery::default(),
            epoch: 0,
            pto: ProbeTimer::default(),
            rnr_count: 0,
            resume_at: None,
            batch: transmit::Coalescing::default(),
            rx: RecvStream::default(),
            acks: AckState::default(),
        }
    }

    /// Returns the earliest of the peer's deadlines.
    pub(super) fn due(&self) -> Nanos {
        let held = self.resume_at.or(self.batch.held_until).unwrap_or(NEVER);
        self.pto.due.min(self.acks.due).min(held)
    }

    pub(super) fn is_holding(&self) -> bool {
        self.batch.held_until.is_some()
    }

    /// Schedules a ping to an idle peer, so that its death shows even if we only receive from it.
    /// Returns whether a ping is due.
    pub(super) fn schedule_keepalive(&mut self, now: Nanos, common: &Common) -> bool {
        let idle = self.last_heard.map_or(0, |last_heard| now.saturating_sub(last_heard));
        let is_due = self.state == PeerState::Open
            && !self.is_unresponsive
            && self.recovery.is_empty()
            && idle >= common.keepalive();
        if is_due {
            self.rx.trim();
            self.pto = ProbeTimer { due: now, wait: idle.min(2 * common.keepalive()), ..self.pto };
        }
        is_due
    }

    /// Whether the peer has closed, nothing refers to it, and no datagram of it can still arrive.
    pub(super) fn is_removable(&self, now: Nanos, common: &Common) -> bool {
        let is_over =
            self.has_closed && self.last_heard.is_none_or(|at| now >= at + common.timeout);
        let is_idle = self.routes == 0 && !self.is_ready && !self.is_timed;
        is_over && is_idle && !common.backlog.refers_to(self.index)
    }

    /// Handles an ICMP port-unreachable error from the peer's host.
    pub(super) fn on_port_unreachable(&mut self, common: &mut Common) {
        self.icmp_errors = self.icmp_errors.saturating_add(1);
        if self.icmp_errors >= MAX_ICMP_ERRORS || self.state == PeerState::Closing {
            self.has_closed = true;
            self.mark_dead(
                if self.last_heard.is_some() { Fault::RESET } else { Fault::NO_QP },
                common,
            );
        }
    }

    /// Drops the outstanding sends without completions, and schedules a `CLOSE`.
    pub(super) fn begin_close(&mut self, now: Nanos) {
        if self.state == PeerState::Open
            && (self.last_heard.is_some() || self.recovery.last_serial > 0)
        {
            self.state = PeerState::Closing;
            self.tx.take_all();
            self.pto = ProbeTimer { due: now, ..ProbeTimer::default() };
        }
    }

    /// Whether the peer has sent us any data.
    pub(super) fn has_sent(&self) -> bool {
        self.rx.next() > 0
    }

    /// Fails the outstanding sends. The peer may have any part of them, so the stream skips past.
    fn time_out(&mut self, common: &mut Common) {
        let (end, has_answered) = (self.tx.span.end, self.last_heard.is_some());
        if !has_answered && !self.is_unresponsive {
            // A build of another version drops our datagrams, and one of version 1 logs nothing.
            tracing::warn!(
                "{} has never answered: it is down, a firewall blocks UDP, or its build of efa-rs \
                 does not have version {VERSION} of the udp protocol",
                self.socket
            );
        }
        self.fail_all(if has_answered { Fault::UNRESPONSIVE } else { Fault::UNREACHABLE }, common);
        (self.tx.span, self.skipped_to, self.is_unresponsive) = (end..end, Some(end), true);
        self.recovery.restart(end);
        self.rx.drop_out_of_order(&mut common.held);
        (self.pto, self.batch, self.resume_at) = Default::default();
    }

    /// Fails the outstanding sends, and keeps only the record of which packets were received.
    fn mark_dead(&mut self, fault: Fault, common: &mut Common) {
        if matches!(self.state, PeerState::Gone(_)) {
            return;
        }
        self.state = PeerState::Gone(fault);
        self.fail_all(fault, common);
        self.rx.discard(&mut common.held);
        (self.recovery, self.pto, self.batch, self.resume_at) = Default::default();
        if self.last_heard.is_some() {
            common.backlog.push(Event::Gone(self.index));
        }
    }

    fn fail_all(&mut self, fault: Fault, common: &mut Common) {
        for packet in self.tx.take_all() {
            common.backlog.push(Event::Failed(packet.token, fault, packet.head));
        }
    }
}
