//! The longest datagram that reaches a peer, found by trying (RFC 8899). No ICMP is needed.

use super::burst::MAX_BURST;
use super::{Nanos, SECOND};

/// What is tried, in this order: loopback, macOS's loopback, the MTUs 9,000, 8,500, 4,000, 1,500,
/// 1,450 and 1,400 less IPv6's and UDP's headers, and what every path takes.
const SIZES: [usize; 9] = [MAX_BURST, 16_336, 8952, 8452, 3952, 1452, 1402, 1352, 1200];
const BASE: usize = SIZES.len() - 1;
/// How many probes of one size must be lost.
const PROBES: u8 = 3;
/// How many acknowledgements in a row must report long datagrams lost, and none delivered.
const BLACK_HOLE: u8 = 6;
/// How long a finished search holds.
const VALIDITY: Nanos = 60 * SECOND;

/// Sizes are indexes into `SIZES`.
#[derive(Debug)]
pub(super) struct Mtu {
    proven: usize,
    /// Equal to `proven` once the search is over.
    trying: usize,
    is_probe_out: bool,
    probes_lost: u8,
    losses: u8,
    search_again: Nanos,
}

impl Default for Mtu {
    fn default() -> Self {
        Self {
            proven: BASE,
            trying: BASE,
            is_probe_out: false,
            probes_lost: 0,
            losses: 0,
            search_again: 0,
        }
    }
}

impl Mtu {
    pub(super) fn size(&self) -> usize {
        SIZES[self.proven]
    }

    /// The size of the probe to send now, if any. Its fate is to be reported.
    pub(super) fn next_probe(&mut self, now: Nanos) -> Option<usize> {
        if self.trying == self.proven && now >= self.search_again {
            (self.trying, self.search_again) = (0, now + VALIDITY);
        }
        let is_wanted = self.trying < self.proven && !self.is_probe_out;
        self.is_probe_out |= is_wanted;
        is_wanted.then_some(SIZES[self.trying])
    }

    pub(super) fn note_probe(&mut self, size: usize, has_arrived: bool) {
        if size == SIZES[self.trying] && std::mem::take(&mut self.is_probe_out) {
            self.probes_lost += 1;
            if has_arrived {
                (self.proven, self.probes_lost) = (self.trying, 0);
            } else if self.probes_lost == PROBES {
                self.rule_out_probe();
            }
        }
    }

    pub(super) fn rule_out_probe(&mut self) {
        (self.trying, self.probes_lost, self.is_probe_out) = (self.trying + 1, 0, false);
    }

    /// Takes the longest datagrams that one acknowledgement found delivered and lost.
    pub(super) fn note_data(&mut self, delivered: usize, lost: usize) {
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
