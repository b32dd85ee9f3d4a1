//! Taking CQEs and asking for events, on either data path.

use std::hint::cold_path;

use crate::cq_ring::CqRing;
use crate::{Cq, Cqe, mmio};

const DOORBELL_ARM: u32 = 1 << 31;

impl Cq {
    /// Returns whether there is no CQE to take. If there is one, a poll has started.
    #[inline(always)]
    pub fn is_empty(&mut self) -> bool {
        if self.ring.has_cqe() {
            return false;
        }
        if self.copies.is_some() || self.ring.is_overrun() {
            cold_path();
            return self.is_empty_out_of_line();
        }
        true
    }

    #[inline(never)]
    fn is_empty_out_of_line(&mut self) -> bool {
        if self.copies.is_none() || self.is_overrun || self.copy_cqes() {
            self.stop();
        }
        !self.ring.has_cqe()
    }

    /// Starts a poll and takes its first CQE, unless the queue is empty.
    #[inline(always)]
    pub fn start_poll(&mut self) -> Option<Cqe<'_>> {
        if self.is_empty() { None } else { self.next_poll() }
    }

    /// Takes the next CQE of a poll. After `None`, a new poll may find more.
    #[inline(always)]
    pub fn next_poll(&mut self) -> Option<Cqe<'_>> {
        self.ring.take()
    }

    /// Gives `each` up to `max` CQEs, in fewer instructions than [`next_poll`](Self::next_poll).
    /// It gives at least one if the queue is not empty, and may leave others for the next poll.
    #[inline(always)]
    pub fn poll_batch(&mut self, max: usize, each: impl FnMut(Cqe<'_>)) {
        self.ring.take_batch(max, each);
    }

    /// Ends a poll. Until then, its CQEs still count against the queue's depth.
    #[inline(always)]
    pub fn end_poll(&mut self) {
        if self.copies.is_some() {
            return;
        }
        if self.ring.end_poll() {
            self.stop();
        } else if !self.doorbell.is_null() {
            self.ring_doorbell(0);
        }
    }

    /// Returns whether a poll has found that CQEs were lost. The queue stays empty from then on.
    ///
    /// Two cases go unnoticed: libefa lacks `efadv_query_cq`; or the ring was lapped an even number
    /// of times, and the CQE in the place of the last one polled is identical to that.
    #[inline(always)]
    pub fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    #[cold]
    #[inline(never)]
    fn stop(&mut self) {
        (self.is_overrun, self.ring) = (true, CqRing::empty());
        self.doorbell = std::ptr::null_mut();
    }

    /// Requests an event for the next CQE, and returns whether one will come. CQEs that are in the
    /// queue already may cause none.
    pub fn arm(&mut self) -> bool {
        let (Some(channel), cq) = (&self.channel, self.handle.raw) else { return false };
        self.events = self.events.wrapping_add(channel.drain());
        if self.doorbell.is_null() {
            // SAFETY: the queue is live, and keeps its context open.
            return unsafe { (*(*cq).context).ops.req_notify_cq.is_some_and(|it| it(cq, 0) == 0) };
        }
        // libefa would announce its own consumer counter, which our polls do not advance.
        self.ring_doorbell(DOORBELL_ARM);
        mmio::full_barrier();
        true
    }

    /// Tells the adapter how many CQEs and events have been consumed. There must be a doorbell.
    #[inline]
    fn ring_doorbell(&mut self, arm: u32) {
        let value = u32::from(self.ring.consumer_counter()) | (self.events % 4) << 29 | arm;
        // SAFETY: the doorbell is mapped for as long as the queue lives.
        unsafe { self.doorbell.write_volatile(value) };
    }
}
