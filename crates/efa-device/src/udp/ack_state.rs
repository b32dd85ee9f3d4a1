//! Which of a peer's datagrams have arrived, and when to acknowledge them.
//!
//! A separate acknowledgement costs a system call at each end, and one piggybacked on a reply costs
//! none. But the sender may be waiting for it, so it is delayed only if the application has been
//! replying promptly.

use super::header::{Ack, Flags, Header};
use super::recv_stream::RecvStream;
use super::{MICROSECOND, NEVER, Nanos};

/// How long an acknowledgement waits for a reply, while the application polls.
const REPLY_DELAY: Nanos = 6 * MICROSECOND;
/// How long an acknowledgement waits for the datagrams that [`Flags::MORE`] announced.
const STREAM_DELAY: Nanos = 40 * MICROSECOND;
/// Data sent to the peer within this time counts as a reply.
const PROMPT: Nanos = 100 * MICROSECOND;
/// How much may be unacknowledged. With the 64 datagrams of one read, that fits [`Ack::seen`].
const MAX_DATAGRAMS: usize = 40;
const MAX_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct AckState {
    /// The highest datagram sequence number that has arrived.
    serial: u64,
    /// A bitmap of the recent sequence numbers that have arrived, counting back from `serial`.
    seen: u128,
    arrived_at: Nanos,
    /// The datagrams and bytes since the last acknowledgement.
    unacked: (usize, usize),
    /// When the next acknowledgement is due.
    pub(super) due: Nanos,
    expects_reply: bool,
}

impl Default for AckState {
    fn default() -> Self {
        let unacked = (0, 0);
        Self { serial: 0, seen: 0, arrived_at: 0, unacked, due: NEVER, expects_reply: false }
    }
}

impl AckState {
    /// Records a datagram whose `len` bytes were accepted.
    pub(super) fn record(
        &mut self,
        now: Nanos,
        &Header { serial, flags, .. }: &Header,
        len: usize,
    ) {
        let is_next = serial == self.serial + 1;
        let shifted = |bits: u128, by: u64| bits.unbounded_shl(by.min(128) as u32);
        if serial > self.serial {
            self.seen = shifted(self.seen, serial - self.serial);
            (self.serial, self.arrived_at) = (serial, now);
        }
        self.seen |= shifted(1, self.serial - serial);
        self.unacked = (self.unacked.0 + 1, self.unacked.1 + len);
        let is_at_limit = self.unacked.0 >= MAX_DATAGRAMS || self.unacked.1 >= MAX_BYTES;
        self.due = match () {
            () if self.is_urgent() || is_at_limit || !is_next || flags.contains(Flags::PING) => 0,
            () if flags.contains(Flags::MORE) => now + STREAM_DELAY,
            () if self.expects_reply => self.due.min(now + REPLY_DELAY),
            () => self.due.min(now),
        };
    }

    pub(super) fn ack_now(&mut self) {
        self.due = 0;
    }

    /// Whether the acknowledgement should be sent before the socket is read again.
    pub(super) fn is_urgent(&self) -> bool {
        self.due == 0
    }

    pub(super) fn is_pending(&self) -> bool {
        self.due != NEVER
    }

    /// Records that data is being sent to the peer.
    pub(super) fn on_reply(&mut self, now: Nanos) {
        self.expects_reply |= self.serial > 0 && now < self.arrived_at + PROMPT;
    }

    pub(super) fn take(&mut self, now: Nanos, recv_stream: &RecvStream) -> Ack {
        let delay = now.saturating_sub(self.arrived_at);
        self.expects_reply &= delay < PROMPT;
        (self.due, self.unacked) = (NEVER, (0, 0));
        let Self { serial, seen, .. } = *self;
        let delay = delay.try_into().unwrap_or(u32::MAX);
        Ack { epoch: recv_stream.epoch, delay, offset: recv_stream.next(), serial, seen }
    }
}
