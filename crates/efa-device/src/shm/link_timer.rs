//! Limits how often a poll checks the links, which are the control sockets to peers.
//!
//! New and dead peers show only on sockets. Checking those costs as much as dozens of messages, so
//! it is done on a timer, and the clock is itself read only every few polls.

use std::time::Duration;

const POLLS_PER_CLOCK_READ: u32 = 64;
/// The interval right after a new connection, when another is likely. It doubles from there.
const SHORTEST: Duration = Duration::from_micros(16);
const LONGEST: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct LinkTimer {
    polls_to_skip: u32,
    polls_per_read: u32,
    last_clock_read: Duration,
    interval: Duration,
    due: Duration,
}

impl LinkTimer {
    /// Counts a poll. Returns whether it should read the clock.
    #[inline]
    pub(super) fn tick(&mut self) -> bool {
        let run_out;
        (self.polls_to_skip, run_out) = self.polls_to_skip.overflowing_sub(1);
        run_out
    }

    /// Whether to check the links now.
    pub(super) fn is_due(&mut self, now: Duration) -> bool {
        // A caller that polls rarely must not need many polls to notice a peer.
        let polls_rarely = now > std::mem::replace(&mut self.last_clock_read, now) + LONGEST;
        // The count grows gradually, since such a caller may poll several queues in a row.
        self.polls_per_read =
            if polls_rarely { 0 } else { (self.polls_per_read + 1).min(POLLS_PER_CLOCK_READ) };
        self.polls_to_skip = self.polls_per_read;
        let due = now >= self.due;
        if due {
            self.interval = (self.interval * 2).clamp(SHORTEST, LONGEST);
            self.due = now + self.interval;
        }
        due
    }

    /// Makes the next poll check the links, and restarts from the shortest interval.
    pub(super) fn expire(&mut self) {
        *self = Self { last_clock_read: self.last_clock_read, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn system_calls(polls: u32, gap: Duration) -> usize {
        let mut link_timer = LinkTimer::default();
        (1..=polls).filter(|&poll| link_timer.tick() && link_timer.is_due(gap * poll)).count()
    }

    #[test]
    fn busy_polling_checks_once_a_millisecond() {
        assert!((95..=110).contains(&system_calls(5_000_000, Duration::from_nanos(20))));
    }

    #[test]
    fn rare_bursts_of_polls_check_at_least_every_other_time() {
        for burst in 2..20 {
            let mut link_timer = LinkTimer::default();
            let mut visit = |second| {
                let now = Duration::from_secs(second);
                (0..burst).filter(|_| link_timer.tick() && link_timer.is_due(now)).count() > 0
            };
            let asked: Vec<_> = (1..20).map(&mut visit).collect();
            assert!(asked.windows(2).all(|two| two[0] || two[1]), "{burst}: {asked:?}");
        }
    }

    #[test]
    fn rare_polling_checks_every_time() {
        assert_eq!(system_calls(10, Duration::from_secs(1)), 10);
    }
}
