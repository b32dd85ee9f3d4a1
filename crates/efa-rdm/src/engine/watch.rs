//! Probes the silent peers that something waits for, and forgets those that have gone.
//!
//! An adapter tells of a death only by failing a packet. It acknowledges packets whether or not
//! their process polls, so a peer that is merely busy passes every probe.

use efa_device::internal::Port;
use rustc_hash::FxHashSet;

use super::Engine;
use crate::peer::{Control, Liveness, PeerId, ResyncStep, State};
use crate::wire::Features;

impl Engine {
    /// All that a poll does only while something is off the usual path.
    #[inline(never)]
    pub(super) fn watch(&mut self, port: &Port) {
        if self.peers.wants_sweep() {
            self.sweep();
        }
        self.end_throttling();
        if !self.needs_look() {
            // A first path is made only after this, and may be one to probe.
            let is_undecided = !self.must_probe && !self.peers.busy.is_empty();
            (self.next_look, self.is_watching) = (None, is_undecided || !self.throttled.is_empty());
            return;
        }
        let now = port.now();
        if self.next_look.take_if(|time| *time <= now).is_some() {
            self.look_for_silence();
            self.spare_memory_release();
        }
        self.next_look.get_or_insert(now.saturating_add(self.settings.probe_interval));
    }

    /// Whether there is work to do once a probe interval.
    pub(super) fn needs_look(&self) -> bool {
        (self.must_probe && self.txes.len() + self.rxes.len() + self.early.len() > 0)
            || !self.watched.is_empty()
            || self.has_spare_memory()
    }

    /// Has a peer looked at, although no operation may wait for it.
    pub(super) fn keep_watching(&mut self, id: PeerId) {
        self.watched.insert(id);
        self.is_watching = true;
    }

    #[cold]
    fn look_for_silence(&mut self) {
        let sending = self.txes.iter().filter(|(_, txe)| txe.needs_peer()).map(|(_, txe)| txe.peer);
        let receiving = self.rxes.iter().filter(|(_, rxe)| rxe.awaits_peer());
        let receiving =
            receiving.map(|(_, rxe)| rxe.peer).chain(self.early.keys().map(|key| key.0));
        let mut awaited = std::mem::take(&mut self.watched);
        awaited.retain(|&id| self.is_unsettled(id));
        awaited.extend(sending.chain(receiving));
        for id in awaited {
            self.skip_ids_taken_before_restart(id);
            match &mut self.peers[id].liveness {
                heard @ Liveness::Heard => *heard = Liveness::Silent,
                _ => self.probe(id),
            }
            if self.is_unsettled(id) {
                self.watched.insert(id);
            }
        }
    }

    /// Whether the peer is to be probed although no operation waits for it.
    pub(super) fn is_unsettled(&self, id: PeerId) -> bool {
        let peer = &self.peers[id];
        match &peer.state {
            // Word of a loss ends its epoch, which should be over before it begins new operations.
            State::Unresponsive(_) if peer.epochs.has_lost_theirs && peer.has(Features::RESYNC) => {
                true
            }
            State::Unresponsive(resync) => resync.step == ResyncStep::Delivered,
            State::Gone { is_drained, .. } => !is_drained,
            _ => false,
        }
    }

    fn probe(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        match &peer.state {
            State::Gone { error, .. } => {
                let error = error.clone();
                self.mark_gone(id, error, true);
            }
            State::Banned { .. } => self.repeat_ban(id),
            State::Unresponsive(resync) if resync.step == ResyncStep::Delivered => {
                self.repeat_resync(id)
            }
            State::Unresponsive(_) => self.resync_again(id),
            State::Unknown | State::Connected => {
                if peer.path.as_ref().is_some_and(|path| path.is_probed())
                    && peer.liveness != Liveness::Probed
                {
                    peer.liveness = Liveness::Probed;
                    self.peers.wake(id).control.push_back(Control::Probe);
                }
            }
        }
    }

    /// Of the peers that nothing refers to, those that have gone are forgotten. The others are
    /// probed, for the next time. One that is only unresponsive stays, since it may come back.
    #[cold]
    fn sweep(&mut self) {
        let mut used: FxHashSet<_> = self.throttled.iter().copied().collect();
        used.extend(self.txes.iter().map(|(_, txe)| txe.peer));
        used.extend(self.rxes.iter().map(|(_, rxe)| rxe.peer));
        used.extend(self.requests.iter().map(|(_, request)| request.peer));
        used.extend(self.early.keys().map(|key| key.0));
        let posted = self.matchers.iter().flat_map(|matcher| matcher.posted_patterns());
        used.extend(posted.filter_map(|(pattern, _)| pattern.source.map(PeerId)));
        for id in self.peers.sweep().into_iter().filter(|id| !used.contains(id)) {
            match &self.peers[id] {
                peer if matches!(peer.state, State::Gone { .. }) && peer.path.is_none() => {
                    self.watched.remove(&id);
                    self.begun.retain(|(peer, _), _| *peer != id);
                    self.peers.forget(id);
                }
                _ => self.probe(id),
            }
        }
    }
}
