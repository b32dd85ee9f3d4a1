//! The address ranges that a process has registered, in memory that it shares with the device.
//!
//! Hardware keeps using the pages that it pinned, even after they are unmapped. The emulator
//! reaches memory by address, so the process marks such ranges and the device refuses them.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use efa_os::ipc::Shareable;

use crate::limits;

#[repr(C)]
struct Pin {
    /// Differs for each use of the entry, and is 0 while it is free.
    serial: AtomicU64,
    /// Equal to `serial` once the memory has been unmapped.
    stale_serial: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
}

/// The device writes the ranges, and the process marks them.
#[repr(C)]
pub struct Pins {
    /// How many entries have ever been in use.
    reach: AtomicU64,
    serial: AtomicU64,
    entries: [Pin; limits::MR as usize],
}

// SAFETY: `Pins` holds only atomics, so any bytes are valid and any process may write them.
unsafe impl Shareable for Pins {}

impl Pins {
    /// Marks each range that overlaps `range` in a part that `is_gone`. It takes no lock and
    /// allocates nothing, so it can be called from anywhere.
    pub fn mark_unmapped(&self, range: Range<usize>, is_gone: impl Fn(Range<usize>) -> bool) {
        for pin in self.entries.iter().take(self.reach.load(Acquire) as usize) {
            let serial = pin.serial.load(Acquire);
            let (start, end) = (pin.start.load(Relaxed) as usize, pin.end.load(Relaxed) as usize);
            let overlap = range.start.max(start)..range.end.min(end);
            if serial != 0 && !overlap.is_empty() && is_gone(overlap) {
                pin.stale_serial.store(serial, Release);
            }
        }
    }

    pub(crate) fn insert(&self, index: usize, range: Range<u64>) {
        let pin = &self.entries[index];
        pin.start.store(range.start, Relaxed);
        pin.end.store(range.end, Relaxed);
        pin.serial.store(self.serial.fetch_add(1, Relaxed) + 1, Release);
        self.reach.fetch_max(index as u64 + 1, Release);
    }

    pub(crate) fn remove(&self, index: usize) {
        self.entries[index].serial.store(0, Release);
    }

    pub(crate) fn is_unmapped(&self, index: usize) -> bool {
        self.entries[index].stale_serial.load(Acquire) == self.entries[index].serial.load(Relaxed)
    }
}
