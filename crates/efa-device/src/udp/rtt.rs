//! The round-trip time to a peer, as in RFC 9002, section 5.

use super::{MICROSECOND, MILLISECOND, NEVER, Nanos};

/// Covers the wait of a receiver that is polling before it answers.
const SLACK: Nanos = 60 * MICROSECOND;

#[derive(Debug)]
pub(super) struct Rtt {
    pub(super) smoothed: Nanos,
    pub(super) least: Nanos,
    latest: Nanos,
    variation: Nanos,
}

impl Default for Rtt {
    /// A guess that is too short costs only a ping.
    fn default() -> Self {
        Self { smoothed: MILLISECOND, least: NEVER, latest: 0, variation: MILLISECOND / 4 }
    }
}

impl Rtt {
    pub(super) fn note(&mut self, sample: Nanos) {
        if self.least == NEVER {
            (self.smoothed, self.variation) = (sample, sample / 2);
        }
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
        (self.latest, self.least) = (sample, self.least.min(sample));
    }

    /// After this long, a datagram that a later one has overtaken is lost (section 6.1.2).
    pub(super) fn loss_delay(&self) -> Nanos {
        self.smoothed.max(self.latest) * 9 / 8
    }

    /// After this long, an answer is overdue (section 6.2.1).
    pub(super) fn patience(&self) -> Nanos {
        self.smoothed + 4 * self.variation + SLACK
    }
}
