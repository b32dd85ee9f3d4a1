//! Which of a peer's datagrams have arrived, and when to acknowledge them.
//!
//! A separate acknowledgement costs a system call at each end, and one piggybacked on a reply costs
//! none. But the sender may be waiting for it, so it is delayed only if the application has been
//! replying promptly. Within a stream, the sender asks for acknowledgements as its window needs them.

use super::header::{Ack, Flags};
use super::recv_stream::RecvStream;
use super::run::Run;
use super::{MICROSECOND, NEVER, Nanos};

/// How long an acknowledgement waits for a reply, while the application polls.
const REPLY_DELAY: Nanos = 6 * MICROSECOND;
/// How long an acknowledgement waits for the datagrams that [`Flags::MORE`] announced.
const STREAM_DELAY: Nanos = 40 * MICROSECOND;
/// Data sent to the peer within this time counts as a reply.
const PROMPT: Nanos = 100 * MICROSECOND;
/// How many datagrams may be unacknowledged beyond a gap, where only [`Ack::seen`] reports them.
/// With the 64 datagrams of one read, they fit it.
const MAX_BEYOND_GAP: u64 = 40;

#[derive(Debug)]
pub(super) struct AckState {
    /// The highest datagram sequence number that has arrived.
    serial: u64,
    /// A bitmap of the recent sequence numbers that have arrived, counting back from `serial`.
    seen: u128,
    arrived_at: Nanos,
    /// How many datagrams have arrived since the last acknowledgement.
    unacked: u64,
    /// When the next acknowledgement is due.
    pub(super) due: Nanos,
    expects_reply: bool,
}

impl Default for AckState {
    fn default() -> Self {
        Self { serial: 0, seen: 0, arrived_at: 0, unacked: 0, due: NEVER, expects_reply: false }
    }
}

impl AckState {
    /// Records a run that `recv_stream` has accepted, or a ping.
    pub(super) fn record(&mut self, now: Nanos, run: &Run<'_>, recv_stream: &RecvStream) {
        let (flags, last) = (run.header.flags, run.header.serial + run.count - 1);
        let is_next = run.header.serial == self.serial + 1;
        let shifted = |bits: u128, by: u64| bits.unbounded_shl(by.min(128) as u32);
        if last > self.serial {
            self.seen = shifted(self.seen, last - self.serial);
            (self.serial, self.arrived_at) = (last, now);
        }
        self.seen |= shifted(!shifted(u128::MAX, run.count), self.serial - last);
        self.unacked += run.count;
        let is_at_limit = self.unacked >= MAX_BEYOND_GAP && recv_stream.has_gap();
        let is_requested = flags.intersects(Flags::PING | Flags::IMMEDIATE);
        self.due = match () {
            () if self.is_urgent() || is_at_limit || !is_next || is_requested => 0,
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
        (self.due, self.unacked) = (NEVER, 0);
        let Self { serial, seen, .. } = *self;
        let delay = delay.try_into().unwrap_or(u32::MAX);
        Ack { epoch: recv_stream.epoch, delay, offset: recv_stream.next(), serial, seen }
    }
}
