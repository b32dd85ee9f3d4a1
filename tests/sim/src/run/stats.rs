//! How much has happened.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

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
pub struct Stats {
    pub counts: [u64; NAMES.len()],
    /// A hash of every completion, its time and each endpoint's traffic. Equal digests mean equal runs.
    pub digest: u64,
    /// How often each fast path was taken.
    pub fast_paths: [u64; 9],
}

impl Stats {
    pub fn count(&mut self, what: Count) {
        self.counts[what as usize] += 1;
    }

    pub fn mix(&mut self, text: fmt::Arguments<'_>) {
        self.digest =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((self.digest, text.to_string()));
    }

    pub fn add_fast_paths(&mut self, counts: [u64; 9]) {
        self.fast_paths.iter_mut().zip(counts).for_each(|(ours, theirs)| *ours += theirs);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(ours, theirs)| *ours += theirs);
        self.mix(format_args!("{}", other.digest));
        self.add_fast_paths(other.fast_paths);
    }

    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.counts.into_iter()
    }

    /// Whether nothing has happened that could leave a packet without its operation.
    pub fn had_no_faults(&self) -> bool {
        self.counts().skip(1).all(|count| count == 0)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts().zip(NAMES).try_for_each(|(count, name)| write!(f, "{count} {name}, "))?;
        write!(f, "fast paths {:?}, digest {:016x}", self.fast_paths, self.digest)
    }
}
