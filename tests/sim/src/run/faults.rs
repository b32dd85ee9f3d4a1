//! What happens to the endpoints besides their operations.

use super::Run;
use super::tally::Count;
use crate::model::Kind;
use crate::saboteur::Harm;

impl Run {
    pub(super) fn disturb(&mut self, at: usize) {
        match self.rng.u8(..9) {
            0 if self.climate.has_departures => self.replace(at),
            1 if self.climate.has_crowd => (0..70).for_each(|_| self.visit(at)),
            2..4 if self.climate.closes_windows => self.revoke_recent(),
            4 => self.remove_address(at),
            5 => self.net.advance(self.climate.settings.probe_interval),
            6..8 => {
                self.refuses_registrations = self.rng.u8(..3) == 0;
                self.net.refuse_registrations(self.refuses_registrations);
            }
            _ => {}
        }
    }

    /// It closes or dies, and mostly starts again.
    fn replace(&mut self, at: usize) {
        let is_killed = self.rng.bool();
        self.depart(at, is_killed);
        if self.live.len() < 2 || self.rng.u8(..4) > 0 {
            self.join(self.nodes[at].host);
        }
    }

    /// A stranger says a word to `at`, and goes.
    fn visit(&mut self, at: usize) {
        let host = self.rng.usize(..self.hosts.len());
        let stranger = self.join(host);
        self.knock(stranger, at);
        [stranger, at].repeat(self.rng.usize(..3)).into_iter().for_each(|node| self.poll(node));
        self.depart(stranger, false);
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
        while let Ok((from, to, harm)) = self.losses.try_recv() {
            let (from, to) = (self.node_at(&from), self.node_at(&to));
            self.tally.count(Count::Losses);
            let is_read = self
                .model
                .between(to, from)
                .any(|op| op.kind == Kind::Read && op.outcome.is_none());
            match harm {
                Harm::Pair => self.model.cut(from, to),
                Harm::Data if is_read => self.model.cut(from, to),
                Harm::Data | Harm::Operation => self.model.way(from, to).lone_failures += 1,
            }
        }
    }
}
