//! A ring of the latest unmapped ranges. One thread writes, without a lock or an allocation.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

const CAPACITY: u64 = 1024;

/// The range reported to a reader when the exact ranges are not known.
pub(super) const EVERYTHING: Range<usize> = 0..usize::MAX;

#[derive(Debug)]
pub(super) struct UnmapLog {
    /// A sequence lock: twice the number of ranges so far, plus one during an append.
    sequence: AtomicU64,
    ranges: Box<[[AtomicUsize; 2]]>,
}

impl UnmapLog {
    pub(super) fn new() -> Self {
        let ranges = (0..CAPACITY).map(|_| Default::default()).collect();
        Self { sequence: AtomicU64::new(0), ranges }
    }

    /// Appends the range that `fetch` returns. Readers see the append as in progress before `fetch`
    /// runs, because reading an event unblocks the thread that unmapped.
    pub(super) fn append(&self, fetch: impl FnOnce() -> Option<Range<usize>>) {
        let count = self.sequence.fetch_add(1, SeqCst) / 2;
        let Some(range) = fetch() else { return self.sequence.store(2 * count, SeqCst) };
        let [start, end] = self.slot(count);
        start.store(range.start, SeqCst);
        end.store(range.end, SeqCst);
        self.sequence.store(2 * (count + 1), SeqCst);
    }

    /// Returns how many ranges were appended, or `None` during an append.
    pub(super) fn count(&self) -> Option<u64> {
        let sequence = self.sequence.load(SeqCst);
        sequence.is_multiple_of(2).then_some(sequence / 2)
    }

    /// Reports the ranges with these numbers, or [`EVERYTHING`] if any has been overwritten.
    pub(super) fn read(&self, numbers: Range<u64>, mut report: impl FnMut(Range<usize>)) {
        for number in numbers {
            let [start, end] = self.slot(number);
            let range = start.load(SeqCst)..end.load(SeqCst);
            if self.sequence.load(SeqCst).div_ceil(2) > number + CAPACITY {
                return report(EVERYTHING);
            }
            report(range);
        }
    }

    fn slot(&self, number: u64) -> &[AtomicUsize; 2] {
        &self.ranges[(number % CAPACITY) as usize]
    }
}

#[test]
fn a_reader_that_has_fallen_behind_is_told_everything() {
    let log = UnmapLog::new();
    let read = |numbers| {
        let mut ranges = Vec::new();
        log.read(numbers, |range| ranges.push(range));
        ranges
    };
    (0..CAPACITY as usize).for_each(|at| log.append(|| Some(at..at + 1)));
    log.append(|| None);
    assert_eq!((log.count(), read(0..2)), (Some(CAPACITY), vec![0..1, 1..2]));
    log.append(|| {
        assert_eq!((log.count(), read(0..2)), (None, vec![EVERYTHING]));
        Some(7..9)
    });
    assert_eq!(read(CAPACITY - 1..CAPACITY + 1), [1023..1024, 7..9]);
}
