//! Sending data, acknowledgements and pings to a peer. A *burst* is the datagrams of one system
//! call, and a *serial* is a datagram's sequence number.

use super::{Common, Peer, PeerState, ProbeTimer};
use crate::Fault;
use crate::udp::burst::{self, Burst, MAX_BURST, Wire};
use crate::udp::header::{Flags, Header};
use crate::udp::mtu::Mtu;
use crate::udp::{MICROSECOND, MILLISECOND, Nanos};

/// This many flushes in a row are sent immediately. Later ones are coalesced.
const COALESCE_AFTER: u32 = 4;
/// How long a packet may be held after the previous send. A longer gap ends coalescing.
const COALESCE_DELAY: Nanos = 25 * MICROSECOND;
/// The estimated system call time for each byte, so that it does not count as a gap.
const BYTE_TIME: Nanos = 1;
/// How much of a long datagram may stay empty so that it ends with a packet.
const MAX_UNUSED: u64 = 2048;
/// The longest wait between pings, which bounds the delay after a partition heals.
const MAX_WAIT: Nanos = 250 * MILLISECOND;

/// Whether packets and acknowledgements may be delayed, to share a system call with later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::udp) enum Flush {
    /// The application is likely to call again within microseconds.
    Deferrable,
    Immediate,
}

/// Detects a run of sends that follow each other closely, and are worth coalescing.
#[derive(Debug, Default)]
pub(super) struct Coalescing {
    /// How many sends the run has had.
    sends: u32,
    /// How many flushes since the last send have held their packets.
    holds: u32,
    /// When the last send ended.
    last_at: Nanos,
    /// [`Common::idle_polls`] at that time.
    idle_polls: u64,
    pub(super) held_until: Option<Nanos>,
}

impl Peer {
    pub(in crate::udp) fn transmit(
        &mut self,
        now: Nanos,
        flush: Flush,
        common: &mut Common,
        wire: &mut impl Wire,
    ) {
        self.resume_at.take_if(|resume_at| *resume_at <= now);
        self.batch.held_until = None;
        if self.state == PeerState::Open && self.resume_at.is_none() {
            self.send_data(now, flush, common, wire);
        }
        if self.pto.due <= now {
            self.on_probe_timeout(now, common, wire);
        }
        if self.acks.due <= now || (flush == Flush::Immediate && self.acks.is_pending()) {
            let flags = match self.state {
                PeerState::Open => Flags::empty(),
                PeerState::Closing => Flags::CLOSE,
                PeerState::Gone(_) => Flags::CLOSE | Flags::LAST,
            };
            self.send_ack(now, flags, 0, common, wire);
        }
    }

    fn send_data(&mut self, now: Nanos, flush: Flush, common: &mut Common, wire: &mut impl Wire) {
        // A hold that gathered many packets ends in a send, and must not end the run.
        let gap =
            if self.batch.holds >= COALESCE_AFTER { 2 * COALESCE_DELAY } else { COALESCE_DELAY };
        if self.batch.idle_polls != common.idle_polls || now >= self.batch.last_at + gap {
            self.batch.sends = 0;
        }
        let may_wait = flush == Flush::Deferrable
            && self.batch.sends >= COALESCE_AFTER
            && now < self.batch.last_at + COALESCE_DELAY;
        let mut sent = 0;
        while self.recovery.next_range(&self.tx.span).is_some() {
            let unsent = self.tx.span.end - self.recovery.next;
            if may_wait && unsent < MAX_BURST as u64 && !self.recovery.has_lost() {
                self.batch.held_until = Some(self.batch.last_at + COALESCE_DELAY);
                self.batch.holds = self.batch.holds.saturating_add(1);
                break;
            }
            let end = if may_wait { None } else { self.early_end(unsent) };
            sent += self.send_burst(now, end.unwrap_or(u64::MAX), common, wire);
            (self.batch.last_at, self.batch.idle_polls) =
                (now + sent as Nanos * BYTE_TIME, common.idle_polls);
        }
        if sent > 0 {
            (self.batch.sends, self.batch.holds) = (self.batch.sends.saturating_add(1), 0);
            self.acks.on_reply(now);
            common.used_at = now;
            if sent > self.recovery.mtu.size() / 2 {
                self.probe_mtu(now, common, wire);
            }
            self.arm_probe_timer(now, common);
        }
    }

    /// If `unsent` bytes need two bursts, returns where to end the first. The receiver works on it
    /// while the second is sent, and the two take about as long if it has three quarters.
    fn early_end(&self, unsent: u64) -> Option<u64> {
        let is_split = unsent > MAX_BURST as u64 / 2
            && unsent > burst::capacity(self.recovery.mtu.size()) as u64;
        is_split.then(|| self.tx.boundary(self.recovery.next + unsent * 3 / 4))
    }

    /// Sends one burst of data that lies before `end`, and returns its length.
    fn send_burst(
        &mut self,
        now: Nanos,
        end: u64,
        common: &mut Common,
        wire: &mut impl Wire,
    ) -> usize {
        let header = self.header(common);
        let mut burst = Burst::new(&mut common.staging, self.recovery.mtu.size());
        burst.is_uncached = self.tx.span.end - self.tx.span.start > 2 * MAX_BURST as u64;
        let mut next = self.recovery.next_range(&self.tx.span);
        while let (Some(mut range), room @ 1..) = (next, burst.room())
            && range.start < end
        {
            range.end = range.end.min(end);
            let ack = self.acks.is_pending().then(|| self.acks.take(now, &self.rx));
            let header_len = Header::size(ack.is_some());
            let step = burst.stride() - header_len;
            let most = if ack.is_some() { 1 } else { room.min(self.recovery.room(burst.stride())) };
            let limit = range.start + (most * step) as u64;
            if range.end > limit {
                // Whole packets need no copy at the receiver, which is worth a little room.
                let boundary = burst.is_single().then(|| self.tx.boundary(limit));
                range.end =
                    boundary.filter(|boundary| limit - boundary < MAX_UNUSED).unwrap_or(limit);
            }
            let is_retransmission = self.recovery.has_lost();
            let serials = self.recovery.on_data(now, range.clone(), header_len, step);
            common.retransmissions += u64::from(is_retransmission) * (serials.end - serials.start);
            next = self.recovery.next_range(&self.tx.span);

            let mut cursor = self.tx.cursor(range.start);
            for (serial, offset) in serials.zip(range.clone().step_by(step)) {
                let (len, mut flags) = (step.min((range.end - offset) as usize), Flags::MORE);
                flags.set(Flags::SKIP, self.skipped_to == Some(offset));
                if offset + len as u64 == range.end {
                    let is_last = next.is_none() || most == room || range.end == end;
                    flags.set(Flags::MORE, next.is_some());
                    flags.set(
                        Flags::IMMEDIATE,
                        is_last && self.recovery.take_ack_request(&self.tx.span),
                    );
                }
                burst.begin(&Header { flags, len: len as u16, serial, offset, ack, ..header });
                cursor.advance(len, |piece| burst.put(piece));
            }
        }
        if wire.send(self.socket, &burst).is_err() {
            self.recovery.mtu = Mtu::default();
        }
        burst.len()
    }

    fn probe_mtu(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        while let Some(size) = self.recovery.mtu.next_probe(now) {
            let serial = self.recovery.on_ping(now, size);
            let len = (size - Header::size(false)) as u16;
            let header = Header { flags: Flags::PING, len, serial, ..self.header(common) };
            let mut burst = Burst::new(&mut common.staging, size);
            burst.begin(&header);
            burst.pad();
            if wire.send(self.socket, &burst).is_err() {
                self.recovery.cancel_ping();
                self.recovery.mtu.rule_out_probe();
            }
        }
    }

    /// Restarts the probe timer, unless a ping is already unanswered.
    pub(super) fn arm_probe_timer(&mut self, now: Nanos, common: &Common) {
        if self.pto.pings == 0 && !self.recovery.is_empty() {
            self.wait_from(now, common);
        }
    }

    fn wait_from(&mut self, now: Nanos, common: &Common) {
        let wait = self.recovery.rtt.probe_timeout().saturating_mul(1 << self.pto.pings.min(20));
        self.pto.wait = wait.max(self.pto.silence / 8).min(MAX_WAIT).min(common.keepalive());
        self.pto.due = now + self.pto.wait;
    }

    /// Sends a ping, whose acknowledgement shows what was lost. So a peer that is merely slow
    /// causes no retransmission.
    fn on_probe_timeout(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        if self.is_unresponsive && self.state == PeerState::Open && self.tx.count() == 0 {
            return self.ping_unresponsive(now, common, wire);
        }
        self.pto.silence += self.pto.wait;
        if self.pto.silence >= common.timeout {
            if self.tx.count() > 0 && self.pto.pings == 0 {
                let peer = self.socket;
                tracing::warn!("{peer} answers, but no data reaches it: is the MTU below 1280?");
            }
            if self.state != PeerState::Open {
                return self.mark_dead(Fault::UNRESPONSIVE, common);
            }
            self.time_out(common);
            return self.ping_unresponsive(now, common, wire);
        }
        if self.state == PeerState::Open {
            let serial = self.recovery.on_ping(now, 0);
            self.send_ack(now, Flags::PING, serial, common, wire);
        } else {
            self.send_ack(now, Flags::CLOSE, 0, common, wire);
        }
        self.pto.pings += 1;
        self.wait_from(now, common);
    }

    /// Keeps pinging a peer that has timed out. If it was stopped and is later killed, its host
    /// answers one of these pings with an ICMP error.
    fn ping_unresponsive(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        self.pto = ProbeTimer::default();
        if self.routes > 0 && self.last_heard.is_some() {
            self.send_ack(now, Flags::PING, 0, common, wire);
            self.pto.due = now + common.keepalive();
        }
    }

    /// Sends an acknowledgement without data.
    fn send_ack(
        &mut self,
        now: Nanos,
        flags: Flags,
        serial: u64,
        common: &mut Common,
        wire: &mut impl Wire,
    ) {
        let ack = Some(self.acks.take(now, &self.rx));
        let header = Header { flags, serial, ack, ..self.header(common) };
        let mut burst = Burst::new(&mut common.staging, Header::MAX_LEN);
        burst.begin(&header);
        _ = wire.send(self.socket, &burst);
    }

    fn header(&self, common: &Common) -> Header {
        Header { to: self.addr.connid, from: common.connid, epoch: self.epoch, ..Header::default() }
    }
}
