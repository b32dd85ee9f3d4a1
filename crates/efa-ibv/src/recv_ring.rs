//! The ring of a receive queue, which is in ordinary memory.

use std::ptr;

use crate::sys::efadv_wq_attr;
use crate::{RecvWqe, mmio};

/// The producer's side of the ring. Its owner keeps it mapped, and never overfills it.
#[derive(Debug)]
pub struct RecvRing {
    /// Equals `end` after the last entry, so that one test also finds a ring that does not exist.
    next: *mut [u64; 2],
    start: *mut [u64; 2],
    end: *mut [u64; 2],
    /// The producer counter, as the doorbell last had it.
    announced: u16,
    doorbell: *mut u32,
}

impl RecvRing {
    /// Stands in where libibverbs writes the descriptors.
    pub const NONE: Self = Self {
        next: ptr::null_mut(),
        start: ptr::null_mut(),
        end: ptr::null_mut(),
        announced: 0,
        doorbell: ptr::null_mut(),
    };

    /// Returns the ring of a new queue pair, unless its layout is unknown.
    pub fn new(attr: &efadv_wq_attr) -> Option<Self> {
        let (start, entries) = (attr.buffer.cast::<[u64; 2]>(), attr.num_entries);
        let is_known = attr.entry_size as usize == size_of::<[u64; 2]>()
            && entries.is_power_of_two()
            && attr.max_batch >= entries
            && start.is_aligned()
            && !(start.is_null() || attr.doorbell.is_null());
        let end = start.wrapping_add(entries as usize);
        is_known.then_some(Self { next: start, start, end, announced: 0, doorbell: attr.doorbell })
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        !self.doorbell.is_null()
    }

    /// Writes a descriptor, unless the ring does not exist.
    #[inline(always)]
    pub fn add(&mut self, wqe: &RecvWqe) -> Option<()> {
        let mut at = self.next;
        if at == self.end {
            std::hint::cold_path();
            at = self.exists().then_some(self.start)?;
        }
        // SAFETY: `at` is an entry of the ring, which the adapter reads only after the doorbell.
        unsafe { at.write(wqe.words) };
        self.next = at.wrapping_add(1);
        Some(())
    }

    /// Announces `count` more descriptors.
    ///
    /// # Safety
    /// The ring exists, and that many have been added since the last doorbell.
    #[inline(always)]
    pub unsafe fn ring_doorbell(&mut self, count: u32) {
        self.announced = self.announced.wrapping_add(count as u16);
        mmio::to_device_barrier();
        // SAFETY: the owner keeps the doorbell mapped.
        unsafe { self.doorbell.write_volatile(self.announced.into()) };
    }
}
