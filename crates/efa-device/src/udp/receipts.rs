//! Which of a peer's datagrams have come, and when to tell it.
//!
//! An acknowledgement of its own costs a system call at each end, which a reply saves by taking it
//! along. But a sender may be waiting for it, so it waits only for an owner that has been replying.

use super::header::{Ack, Flags, Header};
use super::inbox::Inbox;
use super::{MICROSECOND, NEVER, Nanos};

/// How long it waits for a reply, while the owner polls.
const REPLY_DELAY: Nanos = 6 * MICROSECOND;
/// How long it waits for the rest of what a sender has announced.
const STREAM_DELAY: Nanos = 40 * MICROSECOND;
/// What goes to the peer within this time counts as a reply.
const PROMPT: Nanos = 100 * MICROSECOND;
/// How much may go unanswered. With the 64 datagrams of one read, that fits [`Ack::seen`].
const MAX_DATAGRAMS: usize = 40;
const MAX_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Receipts {
    serial: u64,
    seen: u128,
    arrived_at: Nanos,
    /// The datagrams and bytes since the last acknowledgement.
    unanswered: (usize, usize),
    /// When the next is to go.
    pub(super) due: Nanos,
    expects_reply: bool,
}

impl Default for Receipts {
    fn default() -> Self {
        let unanswered = (0, 0);
        Self { serial: 0, seen: 0, arrived_at: 0, unanswered, due: NEVER, expects_reply: false }
    }
}

impl Receipts {
    /// Notes a datagram whose `len` bytes were taken.
    pub(super) fn note(&mut self, now: Nanos, &Header { serial, flags, .. }: &Header, len: usize) {
        let is_next = serial == self.serial + 1;
        let shifted = |bits: u128, by: u64| bits.unbounded_shl(by.min(128) as u32);
        if serial > self.serial {
            self.seen = shifted(self.seen, serial - self.serial);
            (self.serial, self.arrived_at) = (serial, now);
        }
        self.seen |= shifted(1, self.serial - serial);
        self.unanswered = (self.unanswered.0 + 1, self.unanswered.1 + len);
        let is_much = self.unanswered.0 >= MAX_DATAGRAMS || self.unanswered.1 >= MAX_BYTES;
        self.due = match () {
            () if self.is_urgent() || is_much || !is_next || flags.contains(Flags::PING) => 0,
            () if flags.contains(Flags::MORE) => now + STREAM_DELAY,
            () if self.expects_reply => self.due.min(now + REPLY_DELAY),
            () => self.due.min(now),
        };
    }

    pub(super) fn hurry(&mut self) {
        self.due = 0;
    }

    /// Whether it should go before more is read.
    pub(super) fn is_urgent(&self) -> bool {
        self.due == 0
    }

    pub(super) fn is_owed(&self) -> bool {
        self.due != NEVER
    }

    /// Data is going to the peer.
    pub(super) fn note_reply(&mut self, now: Nanos) {
        self.expects_reply |= self.serial > 0 && now < self.arrived_at + PROMPT;
    }

    pub(super) fn take(&mut self, now: Nanos, inbox: &Inbox) -> Ack {
        let delay = now.saturating_sub(self.arrived_at);
        self.expects_reply &= delay < PROMPT;
        (self.due, self.unanswered) = (NEVER, (0, 0));
        let Self { serial, seen, .. } = *self;
        let delay = delay.try_into().unwrap_or(u32::MAX);
        Ack { epoch: inbox.epoch, delay, offset: inbox.next(), serial, seen }
    }
}
