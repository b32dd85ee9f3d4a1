//! What happens to the endpoints besides their operations.

use super::Run;
use super::stats::Count;
use crate::fault_injector::Impact;
use crate::model::Kind;

impl Run {
    pub(super) fn inject_fault(&mut self, at: usize) {
        match self.rng.u8(..9) {
            0 if self.scenario.has_departures => self.replace(at),
            1 if self.scenario.has_many_peers => {
                (0..70).for_each(|_| self.add_short_lived_peer(at))
            }
            2..4 if self.scenario.closes_windows => self.revoke_recent(),
            4 => self.remove_address(at),
            5 => self.net.advance(self.scenario.settings.probe_interval),
            6..8 => {
                self.refuses_registrations = self.rng.u8(..3) == 0;
                self.net.refuse_registrations(self.refuses_registrations);
            }
            _ => {}
        }
    }

    /// Closes or kills the endpoint `at`, and usually starts it again.
    fn replace(&mut self, at: usize) {
        let is_killed = self.rng.bool();
        self.depart(at, is_killed);
        if self.live.len() < 2 || self.rng.u8(..4) > 0 {
            self.join(self.nodes[at].host);
        }
    }

    /// A new endpoint sends `at` one message, and closes.
    fn add_short_lived_peer(&mut self, at: usize) {
        let host = self.rng.usize(..self.hosts.len());
        let peer = self.join(host);
        self.inject_empty(peer, at);
        [peer, at].repeat(self.rng.usize(..3)).into_iter().for_each(|node| self.poll(node));
        self.depart(peer, false);
    }

    fn remove_address(&mut self, at: usize) {
        let peer = self.any_peer(at);
        if let Some(name) = self.known_as(at, peer) {
            self.poll(at);
            self.trace(format_args!("{at} removes {peer}"));
            self.ep(at).av().remove(name).unwrap();
        }
    }

    /// Tells the model of the packets that have failed.
    pub(super) fn note_losses(&mut self) {
        while let Ok((from, to, impact)) = self.losses.try_recv() {
            let (from, to) = (self.node_at(&from), self.node_at(&to));
            self.stats.count(Count::Losses);
            let is_read = self
                .model
                .between(to, from)
                .any(|op| op.kind == Kind::Read && op.outcome.is_none());
            match impact {
                Impact::Pair => self.model.cut(from, to),
                Impact::Data if is_read => self.model.cut(from, to),
                Impact::Data | Impact::Operation => self.model.way(from, to).lone_failures += 1,
            }
        }
    }
}
