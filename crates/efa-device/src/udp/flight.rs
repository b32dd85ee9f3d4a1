//! The datagrams on their way to a peer, and finding the lost ones (RFC 9002, section 6).

use std::collections::VecDeque;
use std::ops::Range;

use super::Nanos;
use super::header::Ack;
use super::mtu::Mtu;
use super::rtt::Rtt;
use super::window::Window;

/// A datagram that this many later ones have overtaken is lost.
const REORDERING: u64 = 3;

#[derive(Debug)]
struct Sent {
    serial: u64,
    at: Nanos,
    /// Empty for a ping.
    range: Range<u64>,
    /// Of the whole datagram; 0 for a ping without padding.
    size: usize,
}

/// What one acknowledgement says of data.
#[derive(Default)]
struct News {
    delivered: usize,
    longest_delivered: usize,
    longest_lost: usize,
    last_lost: u64,
}

#[derive(Debug, Default)]
pub(super) struct Flight {
    /// Oldest first.
    sent: VecDeque<Sent>,
    /// The length of those that carry data.
    bytes: usize,
    lost: VecDeque<Range<u64>>,
    /// The first offset that has never been sent.
    pub(super) next: u64,
    pub(super) last_serial: u64,
    /// A loss up to this serial has been answered already.
    recovery: u64,
    /// Since when the path has had something to deliver that has not been measured.
    busy_since: Nanos,
    window: Window,
    pub(super) rtt: Rtt,
    pub(super) mtu: Mtu,
}

impl Flight {
    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub(super) fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// What of `span` to send next, lost bytes first, if the window allows.
    pub(super) fn next_range(&mut self, span: &Range<u64>) -> Option<Range<u64>> {
        while self.lost.pop_front_if(|lost| lost.end <= span.start).is_some() {}
        let range = self.lost.front().cloned().unwrap_or(self.next..span.end);
        let range = range.start.max(span.start)..range.end;
        (self.bytes < self.window.size && !range.is_empty()).then_some(range)
    }

    /// Notes a datagram of `size` bytes with the start of the next range, and gives it a serial.
    pub(super) fn note_data(&mut self, now: Nanos, range: Range<u64>, size: usize) -> u64 {
        match self.lost.front_mut() {
            Some(lost) if lost.end > range.end => lost.start = range.end,
            Some(_) => _ = self.lost.pop_front(),
            None => self.next = range.end,
        }
        if self.bytes == 0 {
            self.busy_since = now;
        }
        self.bytes += size;
        self.note(now, range, size)
    }

    /// The same for a ping, which probes the MTU if it has a `size`.
    pub(super) fn note_ping(&mut self, now: Nanos, size: usize) -> u64 {
        self.note(now, 0..0, size)
    }

    fn note(&mut self, at: Nanos, range: Range<u64>, size: usize) -> u64 {
        self.last_serial += 1;
        self.sent.push_back(Sent { serial: self.last_serial, at, range, size });
        self.last_serial
    }

    /// The last ping never left.
    pub(super) fn take_back_ping(&mut self) {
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

    /// Returns whether it settled the fate of any datagram.
    pub(super) fn on_ack(&mut self, now: Nanos, ack: &Ack) -> bool {
        let count = self.sent.partition_point(|sent| sent.serial <= ack.serial);
        let Some(last) = count.checked_sub(1).map(|last| &self.sent[last]) else { return false };
        if last.serial == ack.serial {
            self.rtt.note(now.saturating_sub(last.at).saturating_sub(ack.delay.into()));
        }
        let (before, was_in_use) = (self.sent.len(), 2 * self.bytes >= self.window.size);
        let (mut news, mut doubtful) = (News::default(), 0);
        for _ in 0..count {
            let sent = &self.sent[doubtful];
            let has_arrived =
                ack.covers(sent.serial) || (!sent.range.is_empty() && sent.range.end <= ack.offset);
            let is_overdue =
                sent.serial + REORDERING <= ack.serial || sent.at + self.rtt.loss_delay() < now;
            if !has_arrived && !is_overdue {
                doubtful += 1;
            } else if let Some(sent) = self.sent.remove(doubtful) {
                self.settle(sent, has_arrived, &mut news);
            }
        }
        self.adjust(now, &news, was_in_use);
        self.sent.len() < before
    }

    fn settle(&mut self, Sent { serial, range, size, .. }: Sent, arrived: bool, news: &mut News) {
        if range.is_empty() {
            return self.mtu.note_probe(size, arrived);
        }
        self.bytes -= size;
        if arrived {
            news.delivered += size;
            news.longest_delivered = news.longest_delivered.max(size);
            return;
        }
        (news.longest_lost, news.last_lost) = (news.longest_lost.max(size), serial);
        match self.lost.back_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.lost.push_back(range),
        }
    }

    fn adjust(&mut self, now: Nanos, news: &News, was_in_use: bool) {
        if news.delivered > 0 {
            let time = now.saturating_sub(std::mem::replace(&mut self.busy_since, now));
            self.window.measure(news.delivered, time, &self.rtt);
        }
        if news.last_lost > self.recovery {
            self.recovery = self.last_serial;
            self.window.shrink(&self.rtt);
        } else if was_in_use {
            self.window.grow(news.delivered, self.mtu.size());
        }
        self.mtu.note_data(news.longest_delivered, news.longest_lost);
    }
}
