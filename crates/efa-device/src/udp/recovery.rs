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
/// The most bytes between two requests for an acknowledgement.
const MAX_UNREQUESTED: usize = 256 << 10;

/// A run of datagrams, or a ping.
#[derive(Debug)]
struct Sent {
    /// The datagrams' sequence numbers, as QUIC's packet numbers. A retransmission gets new ones.
    serials: Range<u64>,
    at: Nanos,
    /// The stream offsets that the datagrams carry. Empty for a ping.
    range: Range<u64>,
    /// What each datagram has besides data. For a ping, that is its length, or 0 without padding.
    overhead: usize,
    /// How many bytes of data each datagram but the last has.
    step: usize,
}

impl Sent {
    fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Returns the total length of the datagrams.
    fn size(&self) -> usize {
        self.len() + (self.serials.end - self.serials.start) as usize * self.overhead
    }

    /// Returns the length of the longest datagram.
    fn longest(&self) -> usize {
        self.overhead + self.step.min(self.len())
    }

    /// Whether the receiver has all the data, and has had the chance to see every serial.
    fn is_before(&self, ack: &Ack) -> bool {
        !self.range.is_empty() && self.range.end <= ack.offset && self.serials.end <= ack.serial + 1
    }

    /// Splits off the first datagram, unless it is the only one.
    fn split_first(&mut self) -> Option<Self> {
        (self.len() > self.step).then(|| {
            let (serial, offset) = (self.serials.start, self.range.start);
            (self.serials.start, self.range.start) = (serial + 1, offset + self.step as u64);
            Self { serials: serial..serial + 1, range: offset..self.range.start, ..*self }
        })
    }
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
    /// How many of these bytes were sent after the last request for an acknowledgement.
    unrequested: usize,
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

    /// Returns how many datagrams of `size` bytes the congestion window allows.
    pub(super) fn room(&self, size: usize) -> usize {
        self.window.size.saturating_sub(self.bytes).div_ceil(size)
    }

    /// Returns whether to ask for an acknowledgement now, with `span` unacknowledged or unsent.
    ///
    /// Each costs both ends a system call, so they are frequent only while the window is in use.
    pub(super) fn take_ack_request(&mut self, span: &Range<u64>) -> bool {
        let is_in_use = 2 * (span.end - span.start) >= self.window.size as u64;
        let is_due = self.unrequested >= MAX_UNREQUESTED
            || (is_in_use && self.unrequested >= self.window.size / 4);
        if is_due {
            self.unrequested = 0;
        }
        is_due
    }

    /// Records the datagrams that carry `range`, each `step` bytes of it after a header of
    /// `header_len`. Returns their serials.
    pub(super) fn on_data(
        &mut self,
        now: Nanos,
        range: Range<u64>,
        header_len: usize,
        step: usize,
    ) -> Range<u64> {
        match self.lost.front_mut() {
            Some(lost) if lost.end > range.end => lost.start = range.end,
            Some(_) => _ = self.lost.pop_front(),
            None => self.next = range.end,
        }
        if self.bytes == 0 {
            self.busy_since = now;
        }
        let serials = self.take_serials((range.end - range.start).div_ceil(step as u64));
        let sent = Sent { serials: serials.clone(), at: now, range, overhead: header_len, step };
        (self.bytes, self.unrequested) = (self.bytes + sent.size(), self.unrequested + sent.size());
        self.sent.push_back(sent);
        serials
    }

    /// Records a ping, which is an MTU probe if it has a `size`, and returns its serial.
    pub(super) fn on_ping(&mut self, now: Nanos, size: usize) -> u64 {
        let serials = self.take_serials(1);
        self.sent.push_back(Sent { serials, at: now, range: 0..0, overhead: size, step: 0 });
        self.last_serial
    }

    fn take_serials(&mut self, count: u64) -> Range<u64> {
        let first = self.last_serial + 1;
        self.last_serial += count;
        first..first + count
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
        (self.bytes, self.unrequested, self.next) = (0, 0, offset);
    }

    /// Returns whether `ack` showed any datagram to be delivered or lost.
    pub(super) fn on_ack(&mut self, now: Nanos, ack: &Ack) -> bool {
        let count = self.sent.partition_point(|sent| sent.serials.start <= ack.serial);
        let Some(last) = count.checked_sub(1).map(|last| &self.sent[last]) else { return false };
        if last.serials.contains(&ack.serial) {
            self.rtt.update(now.saturating_sub(last.at).saturating_sub(ack.delay.into()));
        }
        let (mut has_resolved, was_in_use) = (false, 2 * self.bytes >= self.window.size);
        let (mut summary, mut undecided) = (AckSummary::default(), 0);
        while let Some(run) =
            self.sent.get_mut(undecided).filter(|run| run.serials.start <= ack.serial)
        {
            // Unless all of a run has arrived, its datagrams are judged one by one.
            let first = if run.is_before(ack) { None } else { run.split_first() };
            let Some(sent) = first.or_else(|| self.sent.remove(undecided)) else { break };
            let has_arrived = sent.is_before(ack) || ack.covers(sent.serials.start);
            let is_overdue = sent.serials.start + REORDERING <= ack.serial
                || sent.at + self.rtt.loss_delay() < now;
            if has_arrived || is_overdue {
                self.resolve(sent, has_arrived, &mut summary);
                has_resolved = true;
            } else {
                self.sent.insert(undecided, sent);
                undecided += 1;
            }
        }
        self.unrequested = self.unrequested.min(self.bytes);
        self.update_window(now, &summary, was_in_use);
        has_resolved
    }

    fn resolve(&mut self, sent: Sent, arrived: bool, summary: &mut AckSummary) {
        if sent.range.is_empty() {
            return self.mtu.on_probe(sent.overhead, arrived);
        }
        self.bytes -= sent.size();
        if arrived {
            summary.delivered += sent.size();
            summary.longest_delivered = summary.longest_delivered.max(sent.longest());
            return;
        }
        summary.longest_lost = summary.longest_lost.max(sent.longest());
        summary.last_lost = sent.serials.start;
        let range = sent.range;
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
