//! What goes to a peer now.

use super::{Common, Life, Peer, Vigil};
use crate::Fault;
use crate::udp::burst::{Burst, MAX_BURST, Wire};
use crate::udp::header::{Flags, Header};
use crate::udp::mtu::Mtu;
use crate::udp::{MICROSECOND, MILLISECOND, Nanos};

/// So many flushes in a row go out one by one. Later ones wait for company.
const SINGLES: u32 = 4;
/// How long after the end of the last send a packet may wait. A longer gap ends the run.
const HOLD: Nanos = 25 * MICROSECOND;
/// Allowed for the system call, so that its time does not count as a gap.
const BYTE_TIME: Nanos = 1;
/// How much of a long datagram may stay empty so that it ends with a packet.
const SPARE: u64 = 2048;
/// The longest wait between pings, and so the longest that traffic rests after a partition.
const MAX_WAIT: Nanos = 250 * MILLISECOND;

/// Whether packets and acknowledgements may wait for others to share a system call with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::udp) enum Haste {
    /// The owner is likely to call again within microseconds.
    MayWait,
    Now,
}

/// Sends that follow each other closely.
#[derive(Debug, Default)]
pub(super) struct Run {
    length: u32,
    /// How many calls since the last one have let their packets wait.
    holds: u32,
    /// When the last one ended.
    last_at: Nanos,
    /// [`Common::lulls`] at that time.
    lulls: u64,
    pub(super) held_until: Option<Nanos>,
}

impl Peer {
    pub(in crate::udp) fn transmit(
        &mut self,
        now: Nanos,
        haste: Haste,
        common: &mut Common,
        wire: &mut impl Wire,
    ) {
        self.resume_at.take_if(|resume_at| *resume_at <= now);
        self.run.held_until = None;
        if self.life == Life::Open && self.resume_at.is_none() {
            self.send_data(now, haste, common, wire);
        }
        if self.vigil.due <= now {
            self.on_silence(now, common, wire);
        }
        if self.receipts.due <= now || (haste == Haste::Now && self.receipts.is_owed()) {
            let flags = match self.life {
                Life::Open => Flags::empty(),
                Life::Closing => Flags::CLOSE,
                Life::Gone(_) => Flags::CLOSE | Flags::LAST,
            };
            self.send_bare(now, flags, 0, common, wire);
        }
    }

    fn send_data(&mut self, now: Nanos, haste: Haste, common: &mut Common, wire: &mut impl Wire) {
        // A wait that has found much company ends in a send, and the run goes on.
        let gap = if self.run.holds >= SINGLES { 2 * HOLD } else { HOLD };
        if self.run.lulls != common.lulls || now >= self.run.last_at + gap {
            self.run.length = 0;
        }
        let may_wait =
            haste == Haste::MayWait && self.run.length >= SINGLES && now < self.run.last_at + HOLD;
        let mut sent = 0;
        while self.flight.next_range(&self.outbox.span).is_some() {
            let unsent = self.outbox.span.end - self.flight.next;
            if may_wait && unsent < MAX_BURST as u64 && !self.flight.has_lost() {
                self.run.held_until = Some(self.run.last_at + HOLD);
                self.run.holds = self.run.holds.saturating_add(1);
                break;
            }
            sent += self.send_burst(now, common, wire);
            (self.run.last_at, self.run.lulls) = (now + sent as Nanos * BYTE_TIME, common.lulls);
        }
        if sent > 0 {
            (self.run.length, self.run.holds) = (self.run.length.saturating_add(1), 0);
            self.receipts.note_reply(now);
            common.used_at = now;
            if sent > self.flight.mtu.size() / 2 {
                self.probe_mtu(now, common, wire);
            }
            self.watch(now, common);
        }
    }

    /// Returns its length.
    fn send_burst(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) -> usize {
        let header = self.header(common);
        let mut burst = Burst::new(&mut common.staging, self.flight.mtu.size());
        let mut next = self.flight.next_range(&self.outbox.span);
        while let Some(mut range) = next.filter(|_| burst.has_room()) {
            let ack = self.receipts.is_owed().then(|| self.receipts.take(now, &self.inbox));
            let header_len = Header::size(ack.is_some());
            let limit = range.start + (burst.stride() - header_len) as u64;
            if range.end > limit {
                // Whole packets need no copy at the receiver, which is worth a little room.
                let boundary = burst.is_single().then(|| self.outbox.boundary(limit));
                range.end = boundary.filter(|boundary| limit - boundary < SPARE).unwrap_or(limit);
            }
            let len = (range.end - range.start) as u16;
            common.retransmissions += u64::from(self.flight.has_lost());
            let serial = self.flight.note_data(now, range.clone(), header_len + usize::from(len));
            next = self.flight.next_range(&self.outbox.span);
            let mut flags = if next.is_some() { Flags::MORE } else { Flags::empty() };
            flags.set(Flags::SKIP, self.skipped_to == Some(range.start));
            burst.begin(&Header { flags, len, serial, offset: range.start, ack, ..header });
            self.outbox.gather(range, &mut burst);
        }
        if wire.send(self.socket, &burst).is_err() {
            self.flight.mtu = Mtu::default();
        }
        burst.len()
    }

    fn probe_mtu(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        while let Some(size) = self.flight.mtu.next_probe(now) {
            let serial = self.flight.note_ping(now, size);
            let len = (size - Header::size(false)) as u16;
            let header = Header { flags: Flags::PING, len, serial, ..self.header(common) };
            let mut burst = Burst::new(&mut common.staging, size);
            burst.begin(&header);
            burst.pad();
            if wire.send(self.socket, &burst).is_err() {
                self.flight.take_back_ping();
                self.flight.mtu.rule_out_probe();
            }
        }
    }

    /// Starts the wait for an answer anew, unless one is overdue already.
    pub(super) fn watch(&mut self, now: Nanos, common: &Common) {
        if self.vigil.pings == 0 && !self.flight.is_empty() {
            self.wait_from(now, common);
        }
    }

    fn wait_from(&mut self, now: Nanos, common: &Common) {
        let wait = self.flight.rtt.patience().saturating_mul(1 << self.vigil.pings.min(20));
        self.vigil.wait = wait.max(self.vigil.silence / 8).min(MAX_WAIT).min(common.keepalive());
        self.vigil.due = now + self.vigil.wait;
    }

    /// The answer to a ping says what was lost. So a peer that is only slow costs no data.
    fn on_silence(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        if self.is_unresponsive && self.life == Life::Open && self.outbox.count() == 0 {
            return self.ping_unresponsive(now, common, wire);
        }
        self.vigil.silence += self.vigil.wait;
        if self.vigil.silence >= common.timeout {
            if self.outbox.count() > 0 && self.vigil.pings == 0 {
                let peer = self.socket;
                tracing::warn!("{peer} answers, but no data reaches it: is the MTU below 1280?");
            }
            if self.life != Life::Open {
                return self.bury(Fault::UNRESPONSIVE, common);
            }
            self.time_out(common);
            return self.ping_unresponsive(now, common, wire);
        }
        if self.life == Life::Open {
            let serial = self.flight.note_ping(now, 0);
            self.send_bare(now, Flags::PING, serial, common, wire);
        } else {
            self.send_bare(now, Flags::CLOSE, 0, common, wire);
        }
        self.vigil.pings += 1;
        self.wait_from(now, common);
    }

    /// A peer that was only held may still be killed. Its host then refuses one of these pings.
    fn ping_unresponsive(&mut self, now: Nanos, common: &mut Common, wire: &mut impl Wire) {
        self.vigil = Vigil::default();
        if self.routes > 0 && self.heard_at.is_some() {
            self.send_bare(now, Flags::PING, 0, common, wire);
            self.vigil.due = now + common.keepalive();
        }
    }

    /// Sends an acknowledgement without data.
    fn send_bare(
        &mut self,
        now: Nanos,
        flags: Flags,
        serial: u64,
        common: &mut Common,
        wire: &mut impl Wire,
    ) {
        let ack = Some(self.receipts.take(now, &self.inbox));
        let header = Header { flags, serial, ack, ..self.header(common) };
        let mut burst = Burst::new(&mut common.staging, Header::MAX_LEN);
        burst.begin(&header);
        _ = wire.send(self.socket, &burst);
    }

    fn header(&self, common: &Common) -> Header {
        Header { to: self.addr.connid, from: common.connid, epoch: self.epoch, ..Header::default() }
    }
}
