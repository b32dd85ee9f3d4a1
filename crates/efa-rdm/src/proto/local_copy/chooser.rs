//! Finds the faster way for one peer's long messages, by timing both.
//!
//! Neither always wins. Packets cost a second copy, whose speed depends on how near the two cores are.
//! System calls cost time for each page, most of all for pages that are not in the cache.
//!
//! A *round* is a run of messages with one method. Now and then one tries the other method.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::peer::PeerId;

/// The fewest messages of a round. It then ends as soon as none is in progress.
const MIN_ROUND: u32 = 4;
/// A round of a stream that never pauses ends after this many.
const MAX_ROUND: u32 = 256;
/// The most rounds between two tries.
const MAX_INTERVAL: u32 = 32;

/// Who copies a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Method {
    /// Each side copies one half from buffer to buffer.
    #[default]
    Halves,
    /// The receiver copies all of it: out of the sender's buffer if that is mapped, else out of packets.
    Whole,
}

impl Method {
    fn other(self) -> Self {
        if self == Self::Halves { Self::Whole } else { Self::Halves }
    }
}

/// A chooser for each peer and class of sizes.
#[derive(Debug, Default)]
pub(crate) struct Choosers(FxHashMap<(PeerId, u32), Chooser>);

impl Choosers {
    pub(super) fn of(&mut self, peer: PeerId, len: usize) -> &mut Chooser {
        self.0.entry((peer, len.max(1).ilog2())).or_default()
    }

    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.0.retain(|(other, _), _| *other != peer);
    }
}

#[derive(Debug, Default)]
pub(super) struct Chooser {
    best: Method,
    /// The seconds for a byte in the last round of `best`.
    best_cost: f64,
    /// The method of this round.
    current: Method,
    /// How many messages this round has started, and the time and the bytes of those that were timed.
    round: (u32, Duration, usize),
    /// How many messages of each method are in progress.
    in_progress: [u32; 2],
    last_end: Duration,
    /// How many rounds pass between two tries, and how many have since the last.
    interval: u32,
    rounds: u32,
}

impl Chooser {
    /// Returns the method for a message, which must then [finish](Self::finish).
    pub(super) fn start(&mut self) -> Method {
        let (started, time, bytes) = self.round;
        let is_over = started >= if self.in_progress == [0; 2] { MIN_ROUND } else { MAX_ROUND };
        if is_over && bytes > 0 {
            self.end_round(time.as_secs_f64() / bytes as f64);
        }
        self.round.0 = self.round.0.saturating_add(1);
        self.in_progress[self.current as usize] += 1;
        self.current
    }

    fn end_round(&mut self, cost: f64) {
        if self.current == self.best {
            // A sudden change, as when a thread has moved, may have changed the winner.
            let has_changed = cost > 1.5 * self.best_cost;
            (self.best_cost, self.rounds) = (cost, self.rounds + 1);
            if self.rounds > self.interval || (has_changed && self.rounds > 1) {
                self.current = self.best.other();
            }
        } else {
            let has_won = cost < self.best_cost;
            if has_won {
                (self.best, self.best_cost) = (self.current, cost);
            }
            self.interval = if has_won { 1 } else { (4 * self.interval).clamp(2, MAX_INTERVAL) };
            (self.current, self.rounds) = (self.best, 0);
        }
        self.round = Default::default();
    }

    /// Records a message of `len` bytes. The time that it shared with an earlier one counts for that.
    pub(super) fn finish(&mut self, method: Method, len: usize, time: Range<Duration>) {
        let count = &mut self.in_progress[method as usize];
        *count = count.saturating_sub(1);
        let start = time.start.max(std::mem::replace(&mut self.last_end, time.end));
        if method == self.current && self.in_progress[method.other() as usize] == 0 {
            self.round.1 += time.end.saturating_sub(start);
            self.round.2 = self.round.2.saturating_add(len);
        }
    }
}

#[test]
fn the_faster_method_takes_nearly_all_messages_soon_after_a_change() {
    use std::collections::VecDeque;

    // A ping-pong, bursts, and a stream that never pauses.
    for (depth, pauses) in [(1, true), (64, true), (16, false)] {
        let (mut chooser, mut now, mut queue) =
            (Chooser::default(), Duration::ZERO, VecDeque::new());
        for faster in [Method::Whole, Method::Halves, Method::Whole] {
            let mut wrong = 0;
            for _ in 0..100_000 {
                while queue.len() < depth
                    && (!pauses || queue.iter().all(|&(_, start)| start == now))
                {
                    queue.push_back((chooser.start(), now));
                }
                let (method, start) = queue.pop_front().unwrap();
                now += Duration::from_micros(if method == faster { 10 } else { 13 });
                chooser.finish(method, 1 << 20, start..now);
                wrong += u32::from(method != faster);
            }
            assert!(wrong < 15_000, "{wrong} at depth {depth}");
        }
    }
}
