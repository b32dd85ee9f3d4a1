//! The ring of a send queue, which is in the adapter's memory.

use std::ptr;

use crate::mmio::{self, Quarter};
use crate::sys::efadv_wq_attr;
use crate::wqe::{self, Dest, Operation, Payload};

const LINE: usize = 64;

/// The producer's side of the ring. Its owner keeps it mapped, and never overfills it.
#[derive(Clone, Debug)]
pub struct SendRing {
    next: *mut u8,
    start: *mut u8,
    end: *mut u8,
    /// [`wqe::PHASE`] or 0.
    phase: u64,
    /// How many WQEs wait for the doorbell.
    pub pending: u32,
    /// `max_batch`, or 0 if no request can take [`add`](Self::add).
    narrow_batch: u32,
    /// The most WQEs that the adapter takes between two doorbells.
    max_batch: u32,
    /// The producer counter, as the doorbell last had it.
    announced: u16,
    doorbell: *mut u32,
}

impl SendRing {
    /// Stands in where libibverbs writes the WQEs.
    pub const NONE: Self = Self {
        next: ptr::null_mut(),
        start: ptr::null_mut(),
        end: ptr::null_mut(),
        phase: 0,
        pending: 0,
        narrow_batch: 0,
        max_batch: 0,
        announced: 0,
        doorbell: ptr::null_mut(),
    };

    /// Returns the ring of a new queue pair, unless its layout is unknown.
    pub fn new(attr: &efadv_wq_attr) -> Option<Self> {
        let (start, size, max_batch) = (attr.buffer, attr.entry_size as usize, attr.max_batch);
        let is_known = [LINE, 2 * LINE].contains(&size)
            && attr.num_entries.is_power_of_two()
            && start.addr().is_multiple_of(LINE)
            && !(start.is_null() || attr.doorbell.is_null() || max_batch == 0);
        is_known.then(|| Self {
            next: start,
            start,
            end: start.wrapping_add(size * attr.num_entries as usize),
            narrow_batch: if size == LINE { max_batch } else { 0 },
            max_batch,
            doorbell: attr.doorbell,
            ..Self::NONE
        })
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        !self.doorbell.is_null()
    }

    /// Returns whether the entries have 64 bytes and the batch has room for another.
    #[inline(always)]
    pub fn can_add(&self) -> bool {
        self.pending < self.narrow_batch
    }

    /// Writes a WQE of 64 bytes.
    ///
    /// # Safety
    /// [`can_add`](Self::can_add) is true, and the request is as `Qp::send_add` demands.
    #[inline(always)]
    pub unsafe fn add(&mut self, id: u16, operation: Operation, payload: Payload, to: &Dest) {
        // SAFETY: the ring exists, and such a queue pair takes only narrow inline sends.
        unsafe { self.write(&[wqe::narrow(id, operation, payload, to, self.phase)]) }
    }

    /// Writes WQEs of 64 bytes until `next` has no more, with a doorbell after each full batch. Does
    /// nothing if the entries have another size.
    ///
    /// # Safety
    /// Each request is as `Qp::send_add` demands, and `next` does not panic.
    #[inline(always)]
    pub unsafe fn add_all(
        &mut self,
        to: &Dest,
        mut next: impl FnMut() -> Option<(u16, Operation, Payload)>,
    ) {
        // The stores to the ring could alias `self`, but not a copy, which so stays in registers.
        let mut ring = self.clone();
        while ring.narrow_batch > 0
            && let Some((id, operation, payload)) = next()
        {
            // SAFETY: the ring exists, and has narrow entries. The batch has room after a doorbell.
            unsafe {
                if !ring.can_add() {
                    std::hint::cold_path();
                    ring.ring_doorbell();
                }
                ring.add(id, operation, payload, to);
            }
        }
        *self = ring;
    }

    /// Writes a WQE of either size, after a doorbell if the batch is full.
    ///
    /// # Safety
    /// The ring exists, and the request is as `Qp::send_add` demands.
    #[inline(always)]
    pub unsafe fn add_any(&mut self, id: u16, operation: Operation, payload: Payload, to: &Dest) {
        // SAFETY: the ring exists, and the WQE has the size of its entries.
        unsafe {
            if self.pending == self.max_batch {
                self.ring_doorbell();
            }
            if self.can_add() {
                self.add(id, operation, payload, to);
            } else {
                self.write(&wqe::wide(id, operation, payload, to, self.phase));
            }
        }
    }

    /// # Safety
    /// The ring exists, and its entries have `N` lines.
    #[inline(always)]
    unsafe fn write<const N: usize>(&mut self, lines: &[[Quarter; 4]; N]) {
        let (at, pending) = (self.next, self.pending);
        // SAFETY: `next` is the start of an entry, which is aligned as the ring is.
        unsafe {
            mmio::write_line(at, lines[0]);
            if N == 2 {
                mmio::write_line(at.add(LINE), lines[N - 1]);
            }
        }
        self.next = at.wrapping_add(N * LINE);
        if self.next == self.end {
            std::hint::cold_path();
            (self.next, self.phase) = (self.start, self.phase ^ wqe::PHASE);
        }
        self.pending = pending + 1;
    }

    /// Announces the pending WQEs.
    ///
    /// # Safety
    /// The ring exists.
    #[inline(always)]
    pub unsafe fn ring_doorbell(&mut self) {
        let (doorbell, counter) = (self.doorbell, self.announced.wrapping_add(self.pending as u16));
        (self.announced, self.pending) = (counter, 0);
        // The WQEs and their payloads must not arrive after the doorbell.
        mmio::flush_writes();
        // SAFETY: the owner keeps the doorbell mapped.
        unsafe { doorbell.write_volatile(counter.into()) };
        // Nor may the next batch arrive before it. Here this barrier delays no packet.
        mmio::flush_writes();
    }
}
