//! The ring of a completion queue, which the adapter writes and this process can only read.
//!
//! The adapter does not know which entries have been consumed, and overwrites a full ring without
//! any error. The phase bit alone does not show that: after one lap too many the ring looks empty,
//! and after two it looks as it should. But the entry consumed last is the last one that the
//! adapter may reach, so a change in it shows that the ring has filled. The ring is made larger
//! than it needs to be, and a full one counts as overrun.

use std::ptr;

use crate::cqe::{Cqe, Entry, PHASE};
use crate::mmio;
use crate::sys::efadv_cq_attr;

/// The consumer's side of the ring. Its owner keeps it mapped.
#[derive(Debug)]
pub struct CqRing {
    next: *const Entry,
    start: *const Entry,
    end: *const Entry,
    /// [`PHASE`] or 0: what a new entry has in this lap.
    phase: u32,
    /// The consumer counter at the start of this lap.
    lap_start: u16,
    /// The last entry of the last finished poll, and what its first two words were.
    last: *const [u64; 2],
    last_words: [u64; 2],
}

impl CqRing {
    /// Returns a ring that stays empty.
    pub fn empty() -> Self {
        static g_zeros: Entry = [0; 4];
        // SAFETY: the entry is static.
        unsafe { Self::over(&raw const g_zeros, 1) }
    }

    /// Returns the ring of a new completion queue, unless its layout is unknown.
    ///
    /// # Safety
    /// The ring stays mapped while the result is used.
    pub unsafe fn new(attr: &efadv_cq_attr) -> Option<Self> {
        let start = attr.buffer.cast_const().cast::<Entry>();
        let is_known = attr.entry_size as usize == size_of::<Entry>()
            && attr.num_entries.is_power_of_two()
            && (start.is_aligned() && !start.is_null());
        // SAFETY: libefa has described the entries.
        is_known.then(|| unsafe { Self::over(start, attr.num_entries as usize) })
    }

    /// Returns a ring whose last entry is all zeros so far.
    ///
    /// # Safety
    /// `count` entries at `start`, and at least one, stay readable while the result is used.
    #[inline]
    pub unsafe fn over(start: *const Entry, count: usize) -> Self {
        let end = start.wrapping_add(count);
        let last = end.wrapping_sub(1).cast();
        Self { next: start, start, end, phase: PHASE, lap_start: 0, last, last_words: [0; 2] }
    }

    #[inline(always)]
    fn head(&self) -> Option<u32> {
        // SAFETY: `next` is an entry of the ring.
        let head = unsafe { self.next.cast::<u32>().read_volatile() };
        ((head ^ self.phase) & PHASE == 0).then_some(head)
    }

    #[inline(always)]
    pub fn has_cqe(&self) -> bool {
        self.head().is_some()
    }

    /// Consumes the next CQE.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Cqe<'_>> {
        let (at, head) = (self.next, self.head()?);
        // Neither the rest of the entry nor its packet may be read before the phase.
        mmio::from_device_barrier();
        self.skip();
        // SAFETY: the result borrows the ring, which is mapped while it is used.
        Some(unsafe { Cqe::new(head, at) })
    }

    /// Consumes up to `max` CQEs of a ring in a dmabuf as one poll, and appends them to `copies` with
    /// the phase of a first lap. Returns whether the ring was overrun.
    pub fn copy_from_dmabuf(&mut self, max: usize, copies: &mut Vec<Entry>) -> bool {
        while copies.len() < max && self.has_cqe() {
            mmio::from_dmabuf_barrier();
            // SAFETY: `next` is an entry of the ring.
            let mut entry = unsafe { self.next.read_volatile() };
            entry[0] |= u64::from(PHASE);
            copies.push(entry);
            self.skip();
        }
        self.end_poll_with(mmio::from_dmabuf_barrier)
    }

    /// Moves past an entry.
    #[inline(always)]
    pub fn skip(&mut self) {
        self.next = self.next.wrapping_add(1);
        self.wrap();
    }

    /// Gives `each` up to `max` CQEs, as far as the end of the ring. One comparison for each CQE
    /// serves both limits.
    #[inline(always)]
    pub fn take_batch(&mut self, max: usize, mut each: impl FnMut(Cqe<'_>)) {
        /// `next` must not stay at the end, even if `each` panics.
        // lint-naming: allow(file-name) it is private to this function
        struct WrapOnDrop<'a>(&'a mut CqRing);

        impl Drop for WrapOnDrop<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.wrap();
            }
        }

        let left = (self.end.addr() - self.next.addr()) / size_of::<Entry>();
        let (stop, guard) = (self.next.wrapping_add(max.min(left)), WrapOnDrop(self));
        let ring = &mut *guard.0;
        while ring.next != stop
            && let Some(head) = ring.head()
        {
            let at = ring.next;
            mmio::from_device_barrier();
            ring.next = at.wrapping_add(1);
            // SAFETY: the ring is mapped while it is used, and the CQE does not outlive the call.
            each(unsafe { Cqe::new(head, at) });
        }
    }

    #[inline(always)]
    fn wrap(&mut self) {
        if self.next == self.end {
            std::hint::cold_path();
            (self.lap_start, self.phase) = (self.consumer_counter(), self.phase ^ PHASE);
            self.next = self.start;
        }
    }

    /// Returns how many CQEs have been consumed, modulo 65536.
    #[inline]
    pub fn consumer_counter(&self) -> u16 {
        let index = (self.next.addr() - self.start.addr()) / size_of::<Entry>();
        self.lap_start.wrapping_add(index as u16)
    }

    /// Returns whether the adapter has filled the ring since the end of the last poll.
    #[inline(always)]
    pub fn is_overrun(&self) -> bool {
        // SAFETY: `last` is an entry of the ring.
        let word = |index| unsafe { self.last.cast::<u64>().add(index).read_volatile() };
        word(0) != self.last_words[0] || word(1) != self.last_words[1]
    }

    /// Ends a poll, and returns whether the ring was overrun before or during it.
    #[inline(always)]
    pub fn end_poll(&mut self) -> bool {
        self.end_poll_with(mmio::from_device_barrier)
    }

    #[inline(always)]
    fn end_poll_with(&mut self, barrier: impl FnOnce()) -> bool {
        let after = if self.next == self.start { self.end } else { self.next };
        let last = after.wrapping_sub(1).cast::<[u64; 2]>();
        // SAFETY: `last` is an entry of the ring.
        let words = unsafe { ptr::read_volatile(last) };
        // The adapter reaches the old entry first. So if that is intact now, `words` were too.
        barrier();
        let is_overrun = self.is_overrun();
        (self.last, self.last_words) = (last, words);
        is_overrun
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const SIZE: usize = 8;

    /// Plays the adapter. Each CQE has its serial number as its immediate data.
    #[derive(Default)]
    struct Producer {
        entries: [Cell<Entry>; SIZE],
        count: Cell<usize>,
    }

    impl Producer {
        fn ring(&self) -> CqRing {
            // SAFETY: each test keeps the producer in place while it uses the ring.
            unsafe { CqRing::over(self.entries.as_ptr().cast(), SIZE) }
        }

        fn produce(&self, count: usize) {
            for serial in self.count.get()..self.count.get() + count {
                let phase = if (serial / SIZE).is_multiple_of(2) { PHASE } else { 0 };
                let immediate = u64::from(u32::from_be(serial as u32));
                self.entries[serial % SIZE].set([phase.into(), immediate << 32, 0, 0]);
            }
            self.count.set(self.count.get() + count);
        }
    }

    #[test]
    fn a_batch_ends_at_its_limit_or_at_the_end_of_the_ring_even_after_a_panic() {
        let producer = Producer::default();
        let mut ring = producer.ring();
        let batch = |ring: &mut CqRing, max| {
            let mut serials = Vec::new();
            ring.take_batch(max, |cqe| serials.push(cqe.imm_data()));
            serials
        };
        producer.produce(6);
        assert_eq!([batch(&mut ring, 4), batch(&mut ring, 4)], [vec![0, 1, 2, 3], vec![4, 5]]);
        producer.produce(4);
        assert_eq!([batch(&mut ring, 4), batch(&mut ring, 4)], [[6, 7], [8, 9]]);
        producer.produce(7);
        let panics = || ring.take_batch(SIZE, |cqe| assert_ne!(cqe.imm_data(), 15));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
        assert_eq!(batch(&mut ring, 4), [16]);
    }

    #[test]
    fn copies_from_a_dmabuf_have_one_phase_in_every_lap_until_an_overrun() {
        let producer = Producer::default();
        let mut ring = producer.ring();
        for first in (0..40).step_by(5) {
            let mut copies = Vec::new();
            producer.produce(5);
            assert!(!ring.copy_from_dmabuf(3, &mut copies) && copies.len() == 3);
            assert!(!ring.copy_from_dmabuf(SIZE, &mut copies));
            copies.push([0; 4]);
            // SAFETY: the copies outlive the ring over them.
            let mut private = unsafe { CqRing::over(copies.as_ptr(), copies.len()) };
            assert_eq!(drain(&mut private), Vec::from_iter(first..first + 5));
        }
        producer.produce(SIZE);
        assert!(ring.copy_from_dmabuf(SIZE, &mut Vec::new()));
    }

    fn drain(ring: &mut CqRing) -> Vec<u32> {
        std::iter::from_fn(|| ring.take().map(|cqe| cqe.imm_data())).collect()
    }

    #[test]
    fn every_cqe_is_taken_once_across_wraps_of_the_ring_and_of_the_counter() {
        let producer = Producer::default();
        let (mut ring, mut total) = (producer.ring(), 0);
        for count in (0..SIZE as u32).cycle().take(20_000) {
            producer.produce(count as usize);
            assert!(!ring.is_overrun());
            assert_eq!(drain(&mut ring), Vec::from_iter(total..total + count));
            total += count;
            assert_eq!((ring.end_poll(), ring.consumer_counter()), (false, total as u16));
        }
        assert!(total > 1 << 16);
    }

    #[test]
    fn an_overrun_by_any_number_of_laps_shows_before_and_after_a_poll() {
        for (consumed, unpolled) in
            (0..3 * SIZE).flat_map(|a| (SIZE..6 * SIZE).map(move |b| (a, b)))
        {
            let producer = Producer::default();
            let mut ring = producer.ring();
            for _ in 0..consumed {
                producer.produce(1);
                assert_eq!((drain(&mut ring).len(), ring.end_poll()), (1, false));
            }
            producer.produce(unpolled);
            assert!(ring.is_overrun(), "{consumed} {unpolled}");
            drain(&mut ring);
            assert!(ring.end_poll(), "{consumed} {unpolled}");
        }
    }
}
