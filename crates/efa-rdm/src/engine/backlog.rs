//! The limits on what peers make an endpoint hold.
//!
//! v4 has no credits for eager data, and withholding receives would also stop the packet that ends
//! the wait. So past the soft limit our own senders are asked to keep their payloads until they
//! are matched, and past the hard one the peer that holds the most fails.

use efa_core::Fault;
use rustc_hash::FxHashMap;

use super::Engine;
use crate::peer::{Control, PeerId, State};
use crate::rxe::Rxe;
use crate::txe::Txe;
use crate::wire::{Features, Throttle};

/// An entry, and its places in the tables that find it.
const RXE_COST: usize = size_of::<Rxe>() + 128;
const EARLY_COST: usize = 64;
/// A smaller backlog is not worth giving back to the system.
const SPARE_LIMIT: usize = 8 << 20;

impl Engine {
    #[inline(always)]
    pub(super) fn backlog(&self) -> usize {
        let entries = self.rxes.len() * RXE_COST + self.responses * size_of::<Txe>();
        self.pkes.bytes() + entries + self.early.len() * EARLY_COST
    }

    /// After a packet from `id`.
    #[inline(always)]
    pub(super) fn check_backlog(&mut self, id: PeerId) {
        let (peer, settings, backlog) = (&self.peers[id], &self.settings, self.backlog());
        self.peak_backlog = self.peak_backlog.max(backlog);
        let unanswered = peer.owed + peer.control.len() * size_of::<Control>();
        if backlog + unanswered > settings.backlog_soft_limit {
            self.limit_backlog(id, unanswered);
        }
    }

    /// Whether a flood has taken memory that is still to be given back.
    pub(super) fn has_spare_memory(&self) -> bool {
        self.peak_backlog > SPARE_LIMIT
    }

    /// Gives back what a flood has taken, once most of it has been received.
    pub(super) fn spare_memory_release(&mut self) {
        if self.has_spare_memory() && self.backlog() < self.peak_backlog / 4 {
            self.peak_backlog = self.backlog();
            self.rxes.shrink();
            self.pkes.shrink();
            self.matchers.iter_mut().for_each(|matcher| matcher.shrink());
            self.early.shrink_to_fit();
            self.begun.shrink_to_fit();
            self.completions.shrink();
            efa_os::memory::trim_heap();
        }
    }

    #[cold]
    fn limit_backlog(&mut self, id: PeerId, unanswered: usize) {
        let is_crowded = self.backlog() > self.settings.backlog_soft_limit;
        let (peer, limit) = (&mut self.peers[id], self.settings.backlog_hard_limit);
        // Keeping payloads does not lessen the answers that it is owed.
        if is_crowded
            && peer.throttled.is_multiple_of(2)
            && peer.state.end().is_none()
            && peer.takes(Features::THROTTLE)
        {
            self.throttled.push(id);
            self.toggle_throttle(id);
        }
        if unanswered > limit {
            self.evict(id);
        }
        if self.backlog() > limit
            && let Some(heaviest) = self.heaviest_peer()
        {
            self.evict(heaviest);
        }
    }

    fn toggle_throttle(&mut self, id: PeerId) {
        let peer = self.peers.wake(id);
        peer.throttled = peer.throttled.wrapping_add(1);
        peer.control.push_back(Control::Throttle(peer.throttled));
    }

    pub(super) fn end_throttling(&mut self) {
        if !self.throttled.is_empty() && self.backlog() <= self.settings.backlog_soft_limit / 2 {
            std::mem::take(&mut self.throttled).into_iter().for_each(|id| self.toggle_throttle(id));
        }
    }

    pub(super) fn on_throttle(&mut self, id: PeerId, throttle: &Throttle) {
        let epoch = &mut self.peers[id].throttled_us;
        if throttle.epoch.wrapping_sub(*epoch) as i32 > 0 {
            *epoch = throttle.epoch;
        }
    }

    /// By what evicting it would free.
    fn heaviest_peer(&self) -> Option<PeerId> {
        let is_free = |rxe: &Rxe| rxe.ticket.is_none();
        let rxes = self.rxes.iter().filter(|(_, rxe)| is_free(rxe));
        let rxes = rxes.map(|(_, rxe)| (rxe.peer, RXE_COST + self.pkes.bytes_of(&rxe.held)));
        let early =
            self.early.iter().map(|(key, list)| (key.0, EARLY_COST + self.pkes.bytes_of(list)));
        let responses = self.txes.iter().filter(|(_, txe)| txe.is_response());
        let mut loads = FxHashMap::<_, usize>::default();
        for (peer, bytes) in
            rxes.chain(early).chain(responses.map(|(_, txe)| (txe.peer, size_of::<Txe>())))
        {
            *loads.entry(peer).or_default() += bytes;
        }
        loads.into_iter().max_by_key(|&(peer, bytes)| (bytes, peer)).map(|(peer, _)| peer)
    }

    fn evict(&mut self, id: PeerId) {
        let error = self.peer_error(id, Fault::OVERLOADED, None);
        if !matches!(self.peers[id].state, State::Banned { .. }) {
            self.completions.report_async_error(error.clone());
        }
        self.withdraw(|_, rxe| rxe.peer == id);
        self.ban(id, error);
    }
}
