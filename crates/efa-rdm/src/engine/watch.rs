//! Probes the silent peers that something waits for, and forgets those that have gone.
//!
//! An adapter tells of a death only by failing a packet. It acknowledges packets whether or not
//! their process polls, so a peer that is merely busy passes every probe.

use efa_device::Port;
use rustc_hash::FxHashSet;

use super::Engine;
use crate::peer::{Control, PeerId};

impl Engine {
    /// All that a poll does only while something is off the usual path.
    #[inline(never)]
    pub(super) fn watch(&mut self, port: &Port) {
        if self.peers.wants_sweep() {
            self.sweep();
        }
        self.end_throttling();
        if !self.must_probe || self.txes.len() + self.rxes.len() + self.early.len() == 0 {
            // A first path is made only after this, and may be one to probe.
            let is_undecided = !self.must_probe && !self.peers.busy.is_empty();
            (self.next_look, self.is_watching) = (None, is_undecided || !self.throttled.is_empty());
            return;
        }
        let now = port.now();
        if self.next_look.take_if(|time| *time <= now).is_some() {
            self.look_for_silence();
        }
        self.next_look.get_or_insert(now.saturating_add(self.settings.probe_interval));
    }

    #[cold]
    fn look_for_silence(&mut self) {
        let sending = self.txes.iter().filter(|(_, txe)| txe.needs_peer()).map(|(_, txe)| txe.peer);
        let receiving = self.rxes.iter().filter(|(_, rxe)| rxe.needs_peer() && rxe.error.is_none());
        let receiving =
            receiving.map(|(_, rxe)| rxe.peer).chain(self.early.keys().map(|key| key.0));
        let mut awaited: Vec<_> = sending.chain(receiving).collect();
        awaited.sort_unstable();
        awaited.dedup();
        for id in awaited {
            if !std::mem::take(&mut self.peers[id].is_heard) {
                self.probe(id);
            }
        }
    }

    fn probe(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if let Some(error) = peer.failure.clone() {
            if peer.is_gone { self.bury(id, error) } else { self.bid_farewell(id) }
        } else if peer.path.as_ref().is_some_and(|path| path.is_probed()) && !peer.is_probed {
            peer.is_probed = true;
            self.peers.wake(id).control.push_back(Control::Probe);
        }
    }

    /// Of the peers that nothing refers to, those that have gone are forgotten. The others are
    /// probed, for the next time.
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
                peer if peer.is_gone && peer.path.is_none() => self.peers.forget(id),
                _ => self.probe(id),
            }
        }
    }
}
