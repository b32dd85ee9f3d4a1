//! Finding a slot, and an entry of the completion queue, for a direct queue pair's next request.

use super::slots::Slot;
use super::{DirectQp, RX, TX};
use crate::{Fault, PostError};

impl DirectQp {
    /// Makes sure that a slot of the send queue is free.
    pub(super) fn make_send_room(&mut self) -> Result<(), PostError> {
        let slots = &mut self.state.tx;
        if !slots.is_full() {
            return Ok(());
        } else if self.is_broken {
            return Err(PostError::Failed(Fault::OVERRUN));
        } else if slots.all.len() < slots.limit {
            let mut shared = self.cqs[TX].lock();
            if shared.reservations.entries == 1 {
                tracing::warn!("a completion queue of one entry is too small to post a request");
                return Err(PostError::Failed(Fault::UNSUPPORTED));
            }
            slots.grow(shared.reserve(self.mailboxes[TX], TX, slots.limit));
        }
        if slots.is_full() { Err(PostError::QueueFull) } else { Ok(()) }
    }

    /// Gives back the entries of the send queue, if it is idle.
    #[cold]
    pub(super) fn unreserve_sends(&mut self) {
        if self.state.tx.clear_if_idle() {
            self.cqs[TX].lock().unreserve(self.mailboxes[TX], TX);
        }
    }

    /// Stores a receive and returns its id, unless its queue or the completion queue is full.
    #[inline(always)]
    pub(super) fn insert_receive(&mut self, slot: Slot) -> Option<u16> {
        (self.state.unused.take_one() || self.reserve_receives()).then_some(())?;
        self.state.rx.insert(slot).or_else(|| self.grow_and_insert_receive(slot))
    }

    /// Reserves entries, and takes one of them.
    #[cold]
    #[inline(never)]
    fn reserve_receives(&mut self) -> bool {
        let count = self.cqs[RX].lock().reserve(self.mailboxes[RX], RX, self.state.rx.limit);
        self.state.unused.add(count.saturating_sub(1));
        count > 0
    }

    /// A queue has no more entries than it may have slots, so this fails only after an overrun.
    #[cold]
    #[inline(never)]
    fn grow_and_insert_receive(&mut self, slot: Slot) -> Option<u16> {
        self.state.rx.grow(1 + self.state.unused.count());
        self.state.rx.insert(slot)
    }

    pub(crate) fn recv_capacity(&self) -> Option<usize> {
        let shared = self.cqs[RX].lock();
        let held = shared.mailboxes[self.mailboxes[RX]].held[RX];
        (held > 0 || shared.reservations.left_for(RX) > 0).then_some(held)
    }
}
