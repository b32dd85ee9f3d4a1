//! Whether a ring's reader runs on a core that shares no cache with the writer's.
//!
//! A virtual machine does not say, and threads move. So the writer times a load that it makes anyway.

use crate::cache;

/// In ticks of the time-stamp counter. An EPYC took 120 to 200 within a group of cores, and 340 to
/// 490 between groups.
const FAR_FROM: u64 = 256;
/// How many readings in a row change its mind. One can be spoilt by an interrupt.
const INERTIA: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Distance {
    /// Up with each slow reading, and down with each fast one.
    score: u8,
}

impl Distance {
    #[inline(always)]
    pub(super) fn is_far(&self) -> bool {
        self.score >= INERTIA
    }

    /// Loads a word that the reader stores. If it is no longer `old`, it came from the reader's core.
    pub(super) fn sound(&mut self, old: u32, load: impl FnOnce() -> u32) -> u32 {
        // On a Xeon, a copy through memory was slower at any distance that we could try.
        if !cache::has_core_groups() {
            return load();
        }
        let (new, ticks) = cache::timed(load);
        if new != old {
            self.note(ticks);
        }
        new
    }

    fn note(&mut self, ticks: u64) {
        self.score = match ticks {
            ..FAR_FROM => self.score.saturating_sub(1),
            _ => (self.score + 1).min(2 * INERTIA - 1),
        };
    }
}

#[test]
fn only_a_run_of_readings_changes_it() {
    let mut distance = Distance::default();
    let mut after = |ticks, count| {
        (0..count).for_each(|_| distance.note(ticks));
        distance.is_far()
    };
    assert!(!after(150, 1000) && !after(u64::MAX, 3) && after(400, 1));
    assert!(after(400, 1000) && after(150, 3) && !after(150, 1));
}
