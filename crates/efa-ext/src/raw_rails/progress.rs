//! A rail group's progress: posting pieces from the backlogs, and handling the rails' completions.
//! A *rail* is one adapter's endpoint. A *transfer* is one read or write, and a *piece* is one of
//! its RDMA requests.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use super::RawRails;
use super::striped_op::BATCH;
use crate::{CqEntry, CqSource, Flags, Side, WaitHandle};
use efa_core::internal::Notifier;
use efa_rdm::internal::{Notice, Posted, RailEp};

/// The most pieces in flight per rail and peer: 2 MiB of small pages, which fills 400 Gb/s for 40
/// us. The rest wait in the peer's backlog, so a stalled peer does not block the others.
const WINDOW: usize = 512;
/// How long a waiter sleeps before it retries a stalled rail.
const RETRY: Duration = Duration::from_millis(1);
/// The bound on one `drain_rails`, so that a flood cannot keep it from returning.
const MAX_POLLS: usize = 1024;

impl RawRails {
    /// Progresses every rail. Reading completions does this too.
    pub fn progress(&mut self) {
        self.poll_rails(self.rails.len());
        self.post_backlogs();
    }

    /// Polls the first `count` rails until they have nothing more to report. It posts no piece.
    pub(super) fn drain_rails(&mut self, count: usize) {
        for _ in 0..MAX_POLLS {
            let arrivals = self.rails[0].arrivals();
            if !self.poll_rails(count) && self.rails[0].arrivals() == arrivals {
                break;
            }
        }
    }

    /// Polls the first `count` rails once, and returns whether they had any completion.
    fn poll_rails(&mut self, count: usize) -> bool {
        // Moved out, so that `self` can handle a rail's completions while the rail is borrowed.
        let mut rails = std::mem::take(&mut self.rails);
        let (mut has_entries, mut notices) = (false, Vec::new());
        for (index, rail) in rails[..count].iter_mut().enumerate() {
            rail.progress();
            rail.drain(Side::Both, usize::MAX, |entry| {
                has_entries = true;
                if !entry.flags.intersects(Flags::READ | Flags::WRITE) {
                    match Notice::from_entry(&entry) {
                        Some(notice) => notices.push((index, entry.source, notice)),
                        None => self.forward(entry),
                    }
                } else if !self.on_drained_completion(index, &entry) {
                    self.on_batch_completion(index, entry);
                }
                ControlFlow::Continue(())
            });
        }
        self.rails = rails;
        notices.into_iter().for_each(|(rail, from, notice)| self.on_notice(rail, from, notice));
        has_entries
    }

    /// Handles one of the completions of a batch on `rail`.
    fn on_batch_completion(&mut self, rail: usize, entry: CqEntry) {
        let (key, Posted { pieces, completions, .. }) = &mut self.batches[entry.context];
        let (key, count, transfer) = (*key, *pieces, &mut self.transfers[*key]);
        if let Some(error) = entry.error {
            transfer.error.get_or_insert(error);
        }
        *completions -= 1;
        if *completions > 0 {
            return;
        }
        self.batches.remove(entry.context);
        transfer.posted -= count;
        if let Some(group) = self.peers.get_mut(&transfer.peer) {
            group.links[rail].1 -= count;
        }
        if transfer.posted == 0 {
            // The rest of this transfer goes first, since it is older than the whole backlog.
            self.advance(key, VecDeque::push_front);
        }
    }

    /// Queues a rail's completion of a message or a peer's write as a completion of the group.
    #[inline]
    fn forward(&mut self, entry: CqEntry) {
        if entry.flags.contains(Flags::SEND) {
            self.completions.forward_tx(entry);
        } else if entry.flags.contains(Flags::RMA) && entry.error.is_none() {
            self.completions.finish_write(entry);
        } else {
            self.completions.finish_rx(entry, true);
        }
    }

    /// Completes a transfer that is done, or else makes sure that it is in its peer's backlog.
    pub(super) fn advance(&mut self, key: usize, enqueue: fn(&mut VecDeque<usize>, usize)) {
        let transfer = &mut self.transfers[key];
        let (peer, is_done) = (transfer.peer, transfer.is_done());
        let group =
            self.peers.get_mut(&peer).expect("a peer is not removed while it has transfers");
        if is_done {
            if transfer.is_queued {
                group.backlog.retain(|other| *other != key);
            }
            for &reset in &group.resets {
                self.due_resets.extend(self.resets[reset].on_transfer_end(key).then_some(reset));
            }
            self.transfers.remove(key).finish(&mut self.completions);
        } else if !std::mem::replace(&mut transfer.is_queued, true) {
            enqueue(&mut group.backlog, key);
            if !std::mem::replace(&mut group.is_busy, true) {
                self.busy.push_back(peer);
            }
        }
    }

    /// Advances the due resets, and posts from each peer's backlog in turn.
    pub(super) fn post_backlogs(&mut self) {
        self.is_stalled = false;
        if !self.due_resets.is_empty() {
            std::mem::take(&mut self.due_resets)
                .into_iter()
                .for_each(|key| self.advance_reset(key));
        }
        for _ in 0..self.busy.len() {
            let Some(peer) = self.busy.pop_front() else { break };
            while self.post_batch(peer).is_some() {}
            if let Some(group) = self.peers.get_mut(&peer) {
                group.is_busy = !group.backlog.is_empty();
                self.busy.extend(group.is_busy.then_some(peer));
            }
        }
        self.is_stalled |= !self.due_resets.is_empty();
        self.wake_waiters();
    }

    /// Posts a batch from the head of a backlog on the least loaded rail. `None` if it cannot.
    fn post_batch(&mut self, peer: crate::FiAddr) -> Option<()> {
        let (group, count) = (self.peers.get_mut(&peer)?, self.rails.len());
        let key = *group.backlog.front()?;
        let transfer = &mut self.transfers[key];
        if transfer.can_post() {
            let rails = (self.next_rail..count).chain(0..self.next_rail);
            let index = rails.min_by_key(|&index| group.links[index].1)?;
            let (to, load) = &mut group.links[index];
            // Waiting for room for a whole batch keeps doorbells rare.
            (*load + BATCH <= WINDOW).then_some(())?;
            let batch = self.batches.vacant_entry();
            let posted = transfer.post((index, &mut self.rails[index]), *to, batch.key());
            (*load, self.next_rail) = (*load + posted.pieces, (index + 1) % count);
            if posted.pieces > 0 {
                batch.insert((key, posted));
            } else if transfer.error.is_none() {
                self.is_stalled = true;
                return None;
            }
        }
        if !transfer.can_post() {
            group.backlog.pop_front();
            transfer.is_queued = false;
            if transfer.is_done() {
                self.advance(key, VecDeque::push_back);
            }
        }
        Some(())
    }

    /// Wakes waiters for the group's own completions and retries. The rails wake them for theirs.
    pub(super) fn wake_waiters(&mut self) {
        if self.is_stalled || self.completions.ready(Side::Both) > 0 {
            self.waiters.drain(..).for_each(|notifier| notifier.notify());
        }
    }
}

impl CqSource for RawRails {
    type Completion = CqEntry;

    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        if self.completions.wants_progress(side, max) {
            self.progress();
        }
        self.completions.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.waiters.retain(|other| other != notifier);
        self.progress();
        if self.completions.ready(side) > 0 {
            return Duration::ZERO;
        }
        self.waiters.push(notifier.clone());
        let most = if self.is_stalled { RETRY } else { Duration::MAX };
        self.rails.iter_mut().fold(most, |idle, rail| idle.min(rail.arm(Side::Both, notifier)))
    }

    fn wait_handles(&mut self, mut each: impl FnMut(WaitHandle<'_>)) {
        self.rails.iter_mut().for_each(|rail| rail.wait_handles(&mut each));
    }
}
