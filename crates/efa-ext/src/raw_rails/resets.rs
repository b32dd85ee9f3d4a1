//! Resetting an immediate after the target has given up waiting for (*abandoned*) its writes.
//!
//! The target sends each peer a notice, and stops counting that peer's writes with the immediate.
//! The peer stops those transfers, waits for their pieces to complete, and answers "drained" on
//! every rail. Newer writes wait for that answer to be delivered, so that none is overwritten by an
//! older one or goes uncounted. A *notice* is a control message, a *transfer* is one write of the
//! group, and a *piece* is one of its RDMA requests.

use std::collections::VecDeque;

use super::RawRails;
use super::peers::REMOVED;
use crate::{CqEntry, Error, FiAddr, Flags, Msg};
use efa_rdm::internal::{Notice, NoticeKind, RailEp};

const ABANDONED: &str = "the peer has given up the request with this immediate";
/// How many ended resets are remembered per peer.
const MAX_ENDED: usize = 256;

/// The sender's state of one reset.
#[derive(Debug)]
pub(super) struct Reset {
    peer: FiAddr,
    notice: Notice,
    /// The transfers from before the notice that still have pieces in flight.
    older: Vec<usize>,
    /// A bit for each rail on which the answer is still to be posted.
    unposted: u64,
    /// A bit for each rail on which the answer is in flight.
    posted: u64,
    /// A bit for each rail on which the answer failed. The next write that needs it retries.
    failed: u64,
    /// The answer's error, until the writes that waited for it have been failed.
    error: Option<Error>,
}

impl Reset {
    fn covers(&self, immediate: Option<u64>) -> bool {
        self.notice.immediate.is_none() || self.notice.immediate == immediate
    }

    /// Records the end of `transfer`, and returns whether it was the last older one.
    pub(super) fn on_transfer_end(&mut self, transfer: usize) -> bool {
        let found = self.older.iter().position(|&other| other == transfer);
        found.map(|at| self.older.swap_remove(at)).is_some() && self.older.is_empty()
    }

    /// Returns the reset's line of a dump.
    pub(super) fn describe(&self) -> String {
        let what = self.notice.immediate.map_or("all".into(), |it| format!("immediate {it:#x}"));
        let (peer, older) = (self.peer, self.older.len());
        format!(
            "  peer {peer} has given up {what}: waits for {older} transfers, then for the peer\n"
        )
    }
}

impl RawRails {
    /// Starts a reset at the target: notifies every sender that `immediate` is abandoned.
    pub(super) fn abandon(&mut self, immediate: u64) {
        // After this the rails know every sender, and hold no write that is still to be counted.
        self.rails.iter_mut().for_each(|rail| rail.find_new_peers(None));
        self.drain_rails(self.rails.len());
        self.serial += 1;
        self.rails.iter_mut().for_each(|rail| rail.reset_immediate(immediate, self.serial));
        // The next request may travel out of band, and must not overtake the notices.
        self.rails[0].deliver_notices();
    }

    #[cold]
    pub(super) fn on_notice(&mut self, rail: usize, from: FiAddr, notice: Notice) {
        let mut peers = self.peers.iter();
        let Some((&peer, group)) = peers.find(|(_, it)| it.links[rail].0 == from) else {
            return;
        };
        let is_known = group.ended.contains(&notice.serial)
            || group.resets.iter().any(|&key| self.resets[key].notice == notice);
        match notice.kind {
            NoticeKind::Reset if !is_known => self.start_reset(peer, notice),
            // Only the first rail's notice counts, because `check_peer` asks that rail.
            NoticeKind::Removed if rail == 0 => _ = self.stop(peer, None, REMOVED),
            _ => {}
        }
    }

    fn start_reset(&mut self, peer: FiAddr, notice: Notice) {
        let why = if notice.immediate.is_some() { ABANDONED } else { REMOVED };
        let older = self.stop(peer, notice.immediate, why);
        let (unposted, posted, failed) = (u64::MAX >> (64 - self.rails.len()), 0, 0);
        let reset = Reset { peer, notice, older, unposted, posted, failed, error: None };
        let key = self.resets.insert(reset);
        self.peers.entry(peer).and_modify(|group| group.resets.push(key));
        self.due_resets.push(key);
    }

    /// Stops the transfers with `immediate`, or all, and returns those that still have pieces.
    fn stop(&mut self, peer: FiAddr, immediate: Option<u64>, why: &'static str) -> Vec<usize> {
        let (error, mut keys) = (self.aborted_by(peer, why), Vec::new());
        for (key, transfer) in &mut self.transfers {
            if transfer.peer == peer && (immediate.is_none() || immediate == transfer.immediate) {
                transfer.stop(&error);
                keys.push(key);
            }
        }
        let (over, unfinished): (Vec<_>, _) =
            keys.into_iter().partition(|&key| self.transfers[key].is_done());
        self.peers.entry(peer).and_modify(|it| it.held.retain(|key| !over.contains(key)));
        over.into_iter().for_each(|key| self.advance(key, VecDeque::push_back));
        unfinished
    }

    /// Starts a transfer, or holds it until the resets of its immediate have ended.
    pub(super) fn start_or_hold(&mut self, key: usize) {
        let transfer = &self.transfers[key];
        let group = self.peers.get_mut(&transfer.peer);
        let group = group.expect("a peer is not removed while it has transfers");
        let mut must_wait = false;
        for &reset_key in group.resets.iter().filter(|_| !transfer.is_done()) {
            let reset = &mut self.resets[reset_key];
            must_wait |= reset.covers(transfer.immediate);
            if reset.covers(transfer.immediate) && reset.failed != 0 {
                reset.unposted |= std::mem::take(&mut reset.failed);
                self.due_resets.push(reset_key);
            }
        }
        if must_wait { group.held.push(key) } else { self.advance(key, VecDeque::push_back) }
    }

    /// Handles the completion of a "drained" answer, whose context is the complement of its reset's
    /// key. Returns `false` if `entry` is the completion of a piece.
    #[inline]
    pub(super) fn on_drained_completion(&mut self, rail: usize, entry: &CqEntry) -> bool {
        let key = !entry.context;
        let Some(reset) = self.resets.get_mut(key) else { return false };
        reset.posted &= !(1 << rail);
        if let Some(error) = &entry.error {
            (reset.failed, reset.error) = (reset.failed | 1 << rail, Some((**error).clone()));
        }
        self.due_resets.push(key);
        true
    }

    /// Posts a reset's answers once its older transfers are done, and ends it once they complete.
    #[cold]
    pub(super) fn advance_reset(&mut self, key: usize) {
        let Some(reset) = self.resets.get_mut(key) else { return };
        let Some(group) = self.peers.get_mut(&reset.peer) else {
            if reset.posted == 0 {
                self.resets.remove(key);
            }
            return;
        };
        let (range, data) = Notice { kind: NoticeKind::Drained, ..reset.notice }.to_write();
        let ready = if reset.older.is_empty() { reset.unposted } else { 0 };
        for index in (0..self.rails.len()).filter(|index| ready & 1 << index != 0) {
            let msg = Msg::to(group.links[index].0).data(data).delivery_complete();
            match self.rails[index].write(&[], &[range], msg, !key, Flags::COMPLETION) {
                Ok(()) => reset.posted |= 1 << index,
                Err(Error::Again) => continue,
                Err(error) => {
                    (reset.failed, reset.error) = (reset.failed | 1 << index, Some(error))
                }
            }
            reset.unposted &= !(1 << index);
        }
        self.due_resets.extend((ready & reset.unposted != 0).then_some(key));

        let error = reset.error.take();
        let has_ended = reset.unposted | reset.posted | reset.failed == 0;
        if error.is_none() && !has_ended {
            return;
        }
        let is_covered = |held: &mut usize| reset.covers(self.transfers[*held].immediate);
        let held: Vec<_> = group.held.extract_if(.., is_covered).collect();
        if has_ended {
            group.resets.retain(|other| *other != key);
            group.ended.push_front(self.resets.remove(key).notice.serial);
            group.ended.truncate(MAX_ENDED);
        }
        for transfer in held {
            self.transfers[transfer].error = error.clone().map(Box::new);
            self.start_or_hold(transfer);
        }
    }
}
