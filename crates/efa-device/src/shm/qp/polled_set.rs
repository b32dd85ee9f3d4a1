//! The set of rings that each poll checks, and preparing to sleep on all rings.

use super::ShmQp;
use crate::shm::doorbell::BITS;

/// Polling this many rings costs less than the doorbell would, even if they are idle.
pub(super) const ALWAYS_POLLED: usize = 2;

impl ShmQp {
    pub(super) fn start_polling(&mut self, index: usize) {
        let inbound = &mut self.inbound[index];
        if !std::mem::replace(&mut inbound.is_polled, true) {
            inbound.set_polled(true);
            self.paused.as_mut().unwrap_or(&mut self.polled).push(index);
        }
    }

    fn start_polling_if_ready(&mut self, index: usize) {
        if self.inbound.get(index).is_some_and(|inbound| inbound.has_packet()) {
            self.start_polling(index);
        }
    }

    #[cold]
    pub(super) fn service_doorbell(&mut self) {
        let mut pending = self.doorbell.take_pending();
        while pending != 0 {
            let bit = pending.trailing_zeros() as usize;
            pending &= pending - 1;
            (bit..self.inbound.capacity())
                .step_by(BITS)
                .for_each(|i| self.start_polling_if_ready(i));
        }
    }

    /// Checks one more ring, round-robin. Writers do not fence for a reader that never sleeps, so a
    /// packet sent just as its ring left the polled set may not have rung the doorbell.
    pub(super) fn scan_next_ring(&mut self) {
        self.start_polling_if_ready(self.next_scan);
        let next = self.next_scan + 1;
        self.next_scan = if next < self.inbound.capacity() { next } else { 0 };
    }

    pub(super) fn stop_polling_idle(&mut self) {
        let mut spare = self.polled.len().saturating_sub(ALWAYS_POLLED);
        self.polled.retain(|&index| {
            let inbound = &mut self.inbound[index];
            if inbound.was_idle()
                && spare > 0
                && inbound.offer_doorbell(bit(index), &self.doorbell_handle)
            {
                inbound.is_polled = !inbound.stop_polling_if_empty();
                spare -= 1;
            }
            inbound.is_polled
        });
    }

    /// Returns whether it is safe to sleep on the poller.
    pub(super) fn prepare_to_sleep(&mut self) -> bool {
        self.is_armed = true;
        self.link_timer.expire();
        self.poller.refresh();
        for &index in &self.polled {
            self.inbound[index].offer_doorbell(bit(index), &self.doorbell_handle);
            self.inbound[index].set_polled(false);
        }
        let mut idle = self.doorbell.arm() && self.dead_peers.is_empty();
        idle &= self.wake_socket.flush();
        idle &= !self.polled.iter().any(|&index| self.inbound[index].has_packet());
        self.blocked.retain(|&index| {
            let Some(out) = &mut self.outbound[index] else { return false };
            out.is_blocked = out.writer.await_room(&out.ring);
            idle &= out.is_blocked && !out.must_retry();
            out.is_blocked
        });
        idle
    }

    pub(super) fn disarm(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            self.doorbell.disarm();
            self.polled.iter().for_each(|&index| self.inbound[index].set_polled(true));
        }
    }
}

pub(super) fn bit(index: usize) -> u8 {
    (index % BITS) as u8
}
