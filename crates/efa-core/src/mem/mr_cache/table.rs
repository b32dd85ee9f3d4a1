//! A table of address ranges with lookup by subrange and least-recently-used eviction.

use std::collections::BTreeMap;
use std::ops::Range;

use efa_device::Access;

/// Ranges are never merged, so each is exactly what one operation used. None lies inside another
/// with the same access, so a lookup needs only the last range that starts early enough.
#[derive(Debug)]
pub(super) struct Table<T> {
    /// The entries, by access and start address.
    entries: BTreeMap<(u8, usize), Entry<T>>,
    bytes: usize,
    clock: u64,
    max_count: usize,
    max_bytes: usize,
}

#[derive(Debug)]
struct Entry<T> {
    range: Range<usize>,
    last_use: u64,
    value: T,
}

impl<T> Table<T> {
    pub(super) fn new(max_count: usize, max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, clock: 0, max_count, max_bytes }
    }

    /// Whether a range of `len` bytes fits in an empty table.
    pub(super) fn has_room_for(&self, len: usize) -> bool {
        self.max_count > 0 && (1..=self.max_bytes).contains(&len)
    }

    /// Returns the entry that covers `range`, and marks it as used.
    pub(super) fn find(&mut self, range: &Range<usize>, access: Access) -> Option<&T> {
        let mut earlier = self.entries.range_mut((access.bits(), 0)..=(access.bits(), range.start));
        let (_, entry) = earlier.next_back().filter(|(_, entry)| range.end <= entry.range.end)?;
        self.clock += 1;
        entry.last_use = self.clock;
        Some(&entry.value)
    }

    /// Adds `range` unless it is already covered, and evicts entries to stay within the limits.
    pub(super) fn insert(&mut self, range: Range<usize>, access: Access, value: T) {
        if self.find(&range, access).is_some() {
            return;
        }
        let key = (access.bits(), range.start);
        self.remove_where(|other, end| other.0 == key.0 && other.1 >= key.1 && end <= range.end);
        self.clock += 1;
        self.bytes += range.len();
        self.entries.insert(key, Entry { range, last_use: self.clock, value });
        while self.entries.len() > self.max_count || self.bytes > self.max_bytes {
            self.evict(1, |_| true);
        }
    }

    /// Removes every entry that overlaps `range`, and returns whether there was one.
    pub(super) fn remove(&mut self, range: &Range<usize>) -> bool {
        self.remove_where(|(_, start), end| start < range.end && range.start < end)
    }

    /// Evicts about `bytes` of the oldest entries that `is_evictable`. Returns whether any went.
    pub(super) fn evict(&mut self, bytes: usize, is_evictable: impl Fn(&T) -> bool) -> bool {
        let before = self.bytes;
        while before - self.bytes < bytes.max(1) {
            let candidates = self.entries.iter().filter(|(_, entry)| is_evictable(&entry.value));
            let Some((&key, _)) = candidates.min_by_key(|(_, entry)| entry.last_use) else { break };
            self.bytes -= self.entries.remove(&key).map_or(0, |entry| entry.range.len());
        }
        self.bytes < before
    }

    /// Removes the entries for whose key and end address `should_remove` is true.
    fn remove_where(&mut self, should_remove: impl Fn((u8, usize), usize) -> bool) -> bool {
        let gone = self.entries.extract_if(.., |&key, entry| should_remove(key, entry.range.end));
        let bytes: usize = gone.map(|(_, entry)| entry.range.len()).sum();
        self.bytes -= bytes;
        bytes > 0
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn it_finds_what_a_scan_would(
        steps in proptest::collection::vec((0..40_usize, 1..12_usize, 0..5_u8), 1..200),
    ) {
        let mut table = Table::new(1000, 10_000);
        let mut model: Vec<(Range<usize>, Access)> = Vec::new();
        for (start, len, action) in steps {
            let range = start..start + len;
            let access = if action % 2 == 0 { Access::SEND } else { Access::LOCAL_WRITE };
            let covers = |outer: &Range<_>, inner: &Range<_>| {
                outer.start <= inner.start && inner.end <= outer.end
            };
            let is_known = model.iter().any(|known| known.1 == access && covers(&known.0, &range));
            let found = table.find(&range, access).cloned();
            assert_eq!(found.is_some(), is_known);
            assert!(found.is_none_or(|found| model.contains(&found) && covers(&found.0, &range)));
            if action == 4 {
                table.remove(&range);
                model.retain(|(known, _)| known.end <= range.start || range.end <= known.start);
            } else if !is_known {
                table.insert(range.clone(), access, (range.clone(), access));
                model.retain(|known| known.1 != access || !covers(&range, &known.0));
                model.push((range, access));
            }
            assert_eq!(table.bytes, model.iter().map(|(known, _)| known.len()).sum::<usize>());
        }
    }
}
