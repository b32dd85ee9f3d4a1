//! Which rings a poll looks at, and going to sleep on all of them.

use super::ShmQp;
use crate::shm::doorbell::BUTTONS;

/// Watching this many rings costs less than their doorbells would, even if they are idle.
pub(super) const ALWAYS_WATCHED: usize = 2;

impl ShmQp {
    pub(super) fn watch(&mut self, index: usize) {
        let inbound = &mut self.inbound[index];
        if !std::mem::replace(&mut inbound.is_watched, true) {
            inbound.set_watching(true);
            self.parked.as_mut().unwrap_or(&mut self.watched).push(index);
        }
    }

    fn watch_if_ready(&mut self, index: usize) {
        if self.inbound.get(index).is_some_and(|inbound| inbound.has_packet()) {
            self.watch(index);
        }
    }

    #[cold]
    pub(super) fn answer_doorbell(&mut self) {
        let mut pressed = self.doorbell.answer();
        while pressed != 0 {
            let button = pressed.trailing_zeros() as usize;
            pressed &= pressed - 1;
            (button..self.inbound.capacity()).step_by(BUTTONS).for_each(|i| self.watch_if_ready(i));
        }
    }

    /// Looks at one more ring. Writers do not fence for a reader that never sleeps, so a packet
    /// sent just as its ring stopped being watched may have rung no bell.
    pub(super) fn glance(&mut self) {
        self.watch_if_ready(self.next_glance);
        let next = self.next_glance + 1;
        self.next_glance = if next < self.inbound.capacity() { next } else { 0 };
    }

    pub(super) fn unwatch_idle(&mut self) {
        let mut spare = self.watched.len().saturating_sub(ALWAYS_WATCHED);
        self.watched.retain(|&index| {
            let inbound = &mut self.inbound[index];
            if inbound.was_idle()
                && spare > 0
                && inbound.offer_doorbell(button(index), &self.doorbell_handle)
            {
                inbound.is_watched = !inbound.unwatch_if_empty();
                spare -= 1;
            }
            inbound.is_watched
        });
    }

    /// Returns whether it is safe to sleep on the poller.
    pub(super) fn prepare_to_sleep(&mut self) -> bool {
        self.is_armed = true;
        self.pace.hurry();
        self.poller.refresh();
        for &index in &self.watched {
            self.inbound[index].offer_doorbell(button(index), &self.doorbell_handle);
            self.inbound[index].set_watching(false);
        }
        let mut idle = self.doorbell.arm() && self.lost.is_empty();
        idle &= !self.watched.iter().any(|&index| self.inbound[index].has_packet());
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
            self.watched.iter().for_each(|&index| self.inbound[index].set_watching(true));
        }
    }
}

fn button(index: usize) -> u8 {
    (index % BUTTONS) as u8
}
