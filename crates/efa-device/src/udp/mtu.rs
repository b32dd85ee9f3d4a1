//! Path MTU discovery by probing, which needs no ICMP (RFC 8899).

use super::burst::MAX_BURST;
use super::{Nanos, SECOND};

/// The datagram sizes to probe, in order: loopback, macOS's loopback, the MTUs 9,000, 8,500, 4,000,
/// 1,500, 1,450 and 1,400 less the IPv6 and UDP headers, and what every path carries.
const SIZES: [usize; 9] = [MAX_BURST, 16_336, 8952, 8452, 3952, 1452, 1402, 1352, 1200];
const BASE: usize = SIZES.len() - 1;
/// How many probes of one size must be lost to rule it out.
const PROBES: u8 = 3;
/// After this many acknowledgements in a row with long datagrams lost and none delivered, the path
/// is a black hole for them, and the search restarts.
const BLACK_HOLE: u8 = 6;
/// How long the result of a search is used.
const VALIDITY: Nanos = 60 * SECOND;

/// The state of the search. Sizes are indexes into `SIZES`.
#[derive(Debug)]
pub(super) struct Mtu {
    confirmed: usize,
    /// The size being probed. It equals `confirmed` once the search is over.
    probing: usize,
    is_probe_out: bool,
    probes_lost: u8,
    losses: u8,
    search_again: Nanos,
}

impl Default for Mtu {
    fn default() -> Self {
        Self {
            confirmed: BASE,
            probing: BASE,
            is_probe_out: false,
            probes_lost: 0,
            losses: 0,
            search_again: 0,
        }
    }
}

impl Mtu {
    pub(super) fn size(&self) -> usize {
        SIZES[self.confirmed]
    }

    /// Returns the size of the probe to send now, if any. The caller must report its outcome.
    pub(super) fn next_probe(&mut self, now: Nanos) -> Option<usize> {
        if self.probing == self.confirmed && now >= self.search_again {
            (self.probing, self.search_again) = (0, now + VALIDITY);
        }
        let is_wanted = self.probing < self.confirmed && !self.is_probe_out;
        self.is_probe_out |= is_wanted;
        is_wanted.then_some(SIZES[self.probing])
    }

    pub(super) fn on_probe(&mut self, size: usize, has_arrived: bool) {
        if size == SIZES[self.probing] && std::mem::take(&mut self.is_probe_out) {
            self.probes_lost += 1;
            if has_arrived {
                (self.confirmed, self.probes_lost) = (self.probing, 0);
            } else if self.probes_lost == PROBES {
                self.rule_out_probe();
            }
        }
    }

    pub(super) fn rule_out_probe(&mut self) {
        (self.probing, self.probes_lost, self.is_probe_out) = (self.probing + 1, 0, false);
    }

    /// Takes the sizes of the longest datagrams that one acknowledgement showed delivered and lost.
    pub(super) fn on_data(&mut self, delivered: usize, lost: usize) {
        if delivered > SIZES[BASE] && delivered >= lost {
            self.losses = 0;
        } else if lost > SIZES[BASE] {
            self.losses += 1;
            if self.losses == BLACK_HOLE {
                *self = Self::default();
            }
        }
    }
}
