//! The datagrams in flight to a peer, and loss detection (RFC 9002, section 6).

use std::collections::VecDeque;
use std::ops::Range;

use super::Nanos;
use super::header::Ack;
use super::mtu::Mtu;
use super::rtt::Rtt;
use super::window::CongestionWindow;

/// A datagram that this many later ones have overtaken is lost.
const REORDERING: u64 = 3;

#[derive(Debug)]
struct Sent {
    /// The datagram's sequence number, as QUIC's packet number. A retransmission gets a new one.
    serial: u64,
    at: Nanos,
    /// The stream offsets that the datagram carries. Empty for a ping.
    range: Range<u64>,
    /// The length of the whole datagram, or 0 for a ping without padding.
    size: usize,
}

/// The data that one acknowledgement showed to be delivered or lost.
#[derive(Default)]
struct AckSummary {
    delivered: usize,
    longest_delivered: usize,
    longest_lost: usize,
    last_lost: u64,
}

#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// The datagrams in flight, oldest first.
    sent: VecDeque<Sent>,
    /// The total length of those that carry data.
    bytes: usize,
    lost: VecDeque<Range<u64>>,
    /// The first offset that has never been sent.
    pub(super) next: u64,
    pub(super) last_serial: u64,
    /// The end of the recovery period: a loss up to this serial does not shrink the window again.
    recovery_end: u64,
    /// The start of the interval over which the next delivery rate is measured.
    busy_since: Nanos,
    window: CongestionWindow,
    pub(super) rtt: Rtt,
    pub(super) mtu: Mtu,
}

impl Recovery {
    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub(super) fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Returns the part of `span` to send next, lost bytes first, if the congestion window allows.
    pub(super) fn next_range(&mut self, span: &Range<u64>) -> Option<Range<u64>> {
        while self.lost.pop_front_if(|lost| lost.end <= span.start).is_some() {}
        let range = self.lost.front().cloned().unwrap_or(self.next..span.end);
        let range = range.start.max(span.start)..range.end;
        (self.bytes < self.window.size && !range.is_empty()).then_some(range)
    }

    /// Records a datagram of `size` bytes that carries `range`, and returns its serial.
    pub(super) fn on_data(&mut self, now: Nanos, range: Range<u64>, size: usize) -> u64 {
        match self.lost.front_mut() {
            Some(lost) if lost.end > range.end => lost.start = range.end,
            Some(_) => _ = self.lost.pop_front(),
            None => self.next = range.end,
        }
        if self.bytes == 0 {
            self.busy_since = now;
        }
        self.bytes += size;
        self.record(now, range, size)
    }

    /// Records a ping, which is an MTU probe if it has a `size`, and returns its serial.
    pub(super) fn on_ping(&mut self, now: Nanos, size: usize) -> u64 {
        self.record(now, 0..0, size)
    }

    fn record(&mut self, at: Nanos, range: Range<u64>, size: usize) -> u64 {
        self.last_serial += 1;
        self.sent.push_back(Sent { serial: self.last_serial, at, range, size });
        self.last_serial
    }

    /// Forgets the last ping, which the host refused to send.
    pub(super) fn cancel_ping(&mut self) {
        self.sent.pop_back();
        self.last_serial -= 1;
    }

    /// Starts afresh at `offset`, as on a new path. Serials are never used again.
    pub(super) fn restart(&mut self, offset: u64) {
        *self = Self { next: offset, last_serial: self.last_serial, ..Self::default() };
    }

    /// Forgets all data from `offset` on, which the peer has dropped.
    pub(super) fn rewind(&mut self, offset: u64) {
        self.sent.retain(|sent| sent.range.is_empty());
        self.lost.clear();
        (self.bytes, self.next) = (0, offset);
    }

    /// Returns whether `ack` showed any datagram to be delivered or lost.
    pub(super) fn on_ack(&mut self, now: Nanos, ack: &Ack) -> bool {
        let count = self.sent.partition_point(|sent| sent.serial <= ack.serial);
        let Some(last) = count.checked_sub(1).map(|last| &self.sent[last]) else { return false };
        if last.serial == ack.serial {
            self.rtt.update(now.saturating_sub(last.at).saturating_sub(ack.delay.into()));
        }
        let (before, was_in_use) = (self.sent.len(), 2 * self.bytes >= self.window.size);
        let (mut summary, mut undecided) = (AckSummary::default(), 0);
        for _ in 0..count {
            let sent = &self.sent[undecided];
            let has_arrived =
                ack.covers(sent.serial) || (!sent.range.is_empty() && sent.range.end <= ack.offset);
            let is_overdue =
                sent.serial + REORDERING <= ack.serial || sent.at + self.rtt.loss_delay() < now;
            if !has_arrived && !is_overdue {
                undecided += 1;
            } else if let Some(sent) = self.sent.remove(undecided) {
                self.resolve(sent, has_arrived, &mut summary);
            }
        }
        self.update_window(now, &summary, was_in_use);
        self.sent.len() < before
    }

    fn resolve(
        &mut self,
        Sent { serial, range, size, .. }: Sent,
        arrived: bool,
        summary: &mut AckSummary,
    ) {
        if range.is_empty() {
            return self.mtu.on_probe(size, arrived);
        }
        self.bytes -= size;
        if arrived {
            summary.delivered += size;
            summary.longest_delivered = summary.longest_delivered.max(size);
            return;
        }
        (summary.longest_lost, summary.last_lost) = (summary.longest_lost.max(size), serial);
        match self.lost.back_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.lost.push_back(range),
        }
    }

    fn update_window(&mut self, now: Nanos, summary: &AckSummary, was_in_use: bool) {
        if summary.delivered > 0 {
            let time = now.saturating_sub(std::mem::replace(&mut self.busy_since, now));
            self.window.measure(summary.delivered, time, &self.rtt);
        }
        if summary.last_lost > self.recovery_end {
            self.recovery_end = self.last_serial;
            self.window.shrink(&self.rtt);
        } else if was_in_use {
            self.window.grow(summary.delivered, self.mtu.size());
        }
        self.mtu.on_data(summary.longest_delivered, summary.longest_lost);
    }
}
