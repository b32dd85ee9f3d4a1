//! What an initiator remembers of a peer's regions, and its mappings of them.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use efa_os::process::PeerMapping;
use rustc_hash::FxHashMap;

use crate::shm::key_table::table::{Listing, Table};

/// How many accesses a region takes before it is looked up among its owner's mappings. By then they
/// have cost about as much as that does.
const ACCESSES_BEFORE_LOOKUP: u64 = 64;
/// An access counts once more for each so many bytes.
const BYTES_PER_ACCESS: u64 = 16 << 10;

/// A region that was open when it was last looked at.
#[derive(Debug)]
pub(super) struct Region {
    pub(super) key: u64,
    /// The index of its entry.
    pub(super) index: usize,
    pub(super) listing: Listing,
    pub(super) mapping: Option<PeerMapping>,
    /// How many more accesses pass before it is mapped. `None` once that has been tried.
    until_mapped: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Regions {
    /// The region of the last access, which is not among the `others`.
    pub(super) recent: Option<Region>,
    others: FxHashMap<u64, Region>,
    /// The table's count of removals at the last sweep.
    removals: u64,
}

impl Region {
    #[inline(always)]
    pub(super) fn is_open(&self, table: &Table) -> bool {
        table.entry(self.index).serial.load(Relaxed) == self.listing.serial
    }

    /// Whether an access can use the region as it is.
    #[inline(always)]
    pub(super) fn is_settled(&self) -> bool {
        self.until_mapped.is_none()
    }

    /// Counts an access of `len` bytes. Returns `true` once, when it is time to map the region.
    pub(super) fn count(&mut self, len: u64) -> bool {
        let Some(left) = self.until_mapped else { return false };
        self.until_mapped = left.checked_sub(1 + len / BYTES_PER_ACCESS);
        self.until_mapped.is_none()
    }
}

impl Regions {
    /// Makes the region with `key` the recent one, if it is open.
    pub(super) fn select(&mut self, table: &Table, key: u64) -> Option<&mut Region> {
        if self.recent.as_ref().is_none_or(|it| it.key != key || !it.is_open(table)) {
            let known = self.others.remove(&key).filter(|it| it.is_open(table));
            let region = known.or_else(|| {
                let (index, listing) = table.find(key)?;
                let wait = if listing.file.is_some() { 0 } else { ACCESSES_BEFORE_LOOKUP };
                let until_mapped = listing.is_direct.then_some(wait);
                Some(Region { key, index, listing, mapping: None, until_mapped })
            })?;
            // The table grows only with regions that are open.
            if self.others.len() == self.others.capacity() {
                self.sweep(table);
            }
            let last = self.recent.replace(region).filter(|it| it.is_open(table));
            self.others.extend(last.map(|it| (it.key, it)));
        }
        self.recent.as_mut()
    }

    /// Forgets the regions that have closed. A mapping may keep their pages allocated.
    pub(super) fn sweep(&mut self, table: &Table) {
        let removals = table.removals.load(Acquire);
        if std::mem::replace(&mut self.removals, removals) != removals {
            self.recent.take_if(|it| !it.is_open(table));
            self.others.retain(|_, it| it.is_open(table));
        }
    }
}
