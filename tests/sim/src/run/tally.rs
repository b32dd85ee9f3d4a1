//! How much has happened.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Count {
    Operations,
    Failed,
    Losses,
    Departures,
    Evictions,
    ClosedWindows,
}

const NAMES: [&str; 6] = [
    "operations",
    "failed with an excuse",
    "failed packets",
    "departures",
    "evictions",
    "closed windows",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    counts: [u64; NAMES.len()],
    /// Of every completion and its time, so that equal tallies mean equal runs.
    digest: u64,
}

impl Tally {
    pub fn count(&mut self, what: Count) {
        self.counts[what as usize] += 1;
    }

    pub fn mix(&mut self, word: u64) {
        self.digest = fastrand::Rng::with_seed(self.digest ^ word).u64(..);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(ours, theirs)| *ours += theirs);
        self.mix(other.digest);
    }

    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.counts.into_iter()
    }

    /// Whether nothing has happened that could leave a packet without its operation.
    pub fn is_calm(&self) -> bool {
        self.counts().skip(1).all(|count| count == 0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts().zip(NAMES).try_for_each(|(count, name)| write!(f, "{count} {name}, "))?;
        write!(f, "digest {:016x}", self.digest)
    }
}
