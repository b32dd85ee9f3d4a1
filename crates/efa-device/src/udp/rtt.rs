//! The round-trip time to a peer, as in RFC 9002, section 5.

use super::{MICROSECOND, MILLISECOND, NEVER, Nanos};

/// Allows for the receiver's acknowledgement delay.
const SLACK: Nanos = 60 * MICROSECOND;

#[derive(Debug)]
pub(super) struct Rtt {
    pub(super) smoothed: Nanos,
    pub(super) min: Nanos,
    latest: Nanos,
    variation: Nanos,
}

impl Default for Rtt {
    /// A guess that is too short costs only a ping.
    fn default() -> Self {
        Self { smoothed: MILLISECOND, min: NEVER, latest: 0, variation: MILLISECOND / 4 }
    }
}

impl Rtt {
    pub(super) fn update(&mut self, sample: Nanos) {
        if self.min == NEVER {
            (self.smoothed, self.variation) = (sample, sample / 2);
        }
        self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
        self.smoothed = (7 * self.smoothed + sample) / 8;
        (self.latest, self.min) = (sample, self.min.min(sample));
    }

    /// Returns the age at which a datagram that a later one has overtaken is lost (section 6.1.2).
    pub(super) fn loss_delay(&self) -> Nanos {
        self.smoothed.max(self.latest) * 9 / 8
    }

    /// Returns how long to wait for an acknowledgement (section 6.2.1).
    pub(super) fn probe_timeout(&self) -> Nanos {
        self.smoothed + 4 * self.variation + SLACK
    }
}
