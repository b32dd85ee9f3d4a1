//! Congestion control: TCP Westwood+ (Grieco and Mascolo, "Performance evaluation and comparison
//! of Westwood+, New Reno, and Vegas TCP congestion control", ACM CCR 34(2), 2004).
//!
//! The window grows as Reno's does. A loss cuts it to what the path has been delivering in its
//! shortest round trip, which empties a queue that has overflowed and costs little otherwise.

use super::burst::MAX_BURST;
use super::rtt::Rtt;
use super::{MICROSECOND, Nanos};

const MIN: usize = 4800;
const MAX: usize = 2 << 20;
/// Our one addition to Westwood+. Offload moves data in bursts, which exceed what a path holds in a
/// round trip of microseconds. So a loss leaves what the path delivers in `BURST_TIME`, up to this
/// much.
const TWO_BURSTS: usize = 2 * MAX_BURST;
const BURST_TIME: Nanos = 250 * MICROSECOND;

#[derive(Debug)]
pub(super) struct CongestionWindow {
    /// How many bytes may be in flight.
    pub(super) size: usize,
    /// Where slow start ends.
    threshold: usize,
    /// What has been acknowledged towards the next increase.
    credit: usize,
    /// The delivery rate in bytes per nanosecond, or 0 before the first sample.
    rate: f64,
    /// The bytes and the time of the sample that is being taken.
    sample: (usize, Nanos),
}

impl Default for CongestionWindow {
    fn default() -> Self {
        Self { size: TWO_BURSTS, threshold: MAX, credit: 0, rate: 0.0, sample: (0, 0) }
    }
}

impl CongestionWindow {
    /// Counts `bytes` that were delivered in `time`.
    pub(super) fn measure(&mut self, bytes: usize, time: Nanos, rtt: &Rtt) {
        self.sample = (self.sample.0 + bytes, self.sample.1 + time);
        if self.sample.1 >= rtt.smoothed.max(BURST_TIME) {
            let (bytes, time) = std::mem::take(&mut self.sample);
            let rate = bytes as f64 / time as f64;
            self.rate = if self.rate == 0.0 { rate } else { (7.0 * self.rate + rate) / 8.0 };
        }
    }

    /// Grows the window after `bytes` were delivered while it was well used.
    pub(super) fn grow(&mut self, bytes: usize, datagram: usize) {
        if self.size < self.threshold {
            self.size = (self.size + bytes).min(self.threshold);
        } else {
            self.credit += bytes;
            if self.credit >= self.size {
                (self.size, self.credit) = ((self.size + datagram).min(MAX), 0);
            }
        }
    }

    pub(super) fn shrink(&mut self, rtt: &Rtt) {
        let delivered = |time: Nanos| (self.rate * time as f64) as usize;
        let fitting = delivered(rtt.min).max(delivered(BURST_TIME).min(TWO_BURSTS));
        self.threshold = if self.rate == 0.0 { self.size / 2 } else { fitting }.clamp(MIN, MAX);
        (self.size, self.credit) = (self.size.min(self.threshold), 0);
    }
}
