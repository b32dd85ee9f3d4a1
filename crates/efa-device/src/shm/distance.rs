//! Estimates whether a ring's reader runs on a core that shares no cache with the writer's.
//!
//! A virtual machine hides the topology, and threads migrate. So the writer times a load that it
//! makes anyway.

use crate::cache;

/// The load time from which the reader is far, in ticks of the time-stamp counter. An EPYC took 120
/// to 200 within a core complex, and 340 to 490 between complexes.
const FAR_FROM: u64 = 256;
/// How many samples in a row change the estimate. An interrupt can distort a single one.
const HYSTERESIS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Distance {
    /// Rises with each slow sample, and falls with each fast one.
    score: u8,
}

impl Distance {
    #[inline]
    pub(super) fn is_far(&self) -> bool {
        self.score >= HYSTERESIS
    }

    /// Times the load of a word that the reader stores. The sample counts only if the word is no
    /// longer `old`, since only then did it come from the reader's core.
    pub(super) fn timed_load(&mut self, old: u32, load: impl FnOnce() -> u32) -> u32 {
        // On a Xeon, non-temporal stores were slower at every distance measured.
        if !cache::has_core_groups() {
            return load();
        }
        let (new, ticks) = cache::timed(load);
        if new != old {
            self.record(ticks);
        }
        new
    }

    fn record(&mut self, ticks: u64) {
        self.score = match ticks {
            ..FAR_FROM => self.score.saturating_sub(1),
            _ => (self.score + 1).min(2 * HYSTERESIS - 1),
        };
    }
}

#[test]
fn only_a_run_of_samples_changes_the_estimate() {
    let mut distance = Distance::default();
    let mut after = |ticks, count| {
        (0..count).for_each(|_| distance.record(ticks));
        distance.is_far()
    };
    assert!(!after(150, 1000) && !after(u64::MAX, 3) && after(400, 1));
    assert!(after(400, 1000) && after(150, 3) && !after(150, 1));
}
