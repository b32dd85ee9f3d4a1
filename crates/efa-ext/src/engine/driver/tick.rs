//! The driver's work by the clock. Timeouts count *ticks*, so that an engine which was stopped itself
//! does not take its peers for dead.

use std::time::Duration;

use tokio::sync::oneshot;

use super::Driver;
use crate::engine::rail::Rail;
use crate::engine::{EngineStats, RailStats};
use crate::{Domain, Error};

pub(super) const TICK: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) enum Alarm {
    /// The deadline of the transfer that has the alarm's number.
    Transfer,
    Wait(oneshot::Sender<()>),
}

impl Driver {
    /// Returns whether any was due, or a tick.
    pub(super) fn ring_alarms(&mut self) -> bool {
        let mut has_rung = false;
        while let Some(first) = self.alarms.first_entry().filter(|it| it.key().0 <= self.cx.now) {
            match first.remove_entry() {
                ((_, number), Alarm::Transfer) => self.cancel(number, Error::TimedOut),
                (_, Alarm::Wait(ring)) => self.cx.publish(|| _ = ring.send(())),
            }
            has_rung = true;
        }
        let is_tick = self.next_tick <= self.cx.now;
        is_tick.then(|| self.tick());
        has_rung || is_tick
    }

    fn tick(&mut self) {
        self.next_tick = self.cx.now + TICK;
        self.connections.values_mut().for_each(|connection| connection.on_tick(&mut self.cx));
        self.active.extend(self.connections.keys());
        self.alarms.retain(|_, alarm| !matches!(alarm, Alarm::Wait(ring) if ring.is_closed()));
        for region in self.regions.extract_if(.., |region| region.is_unique()) {
            self.cx.shared.registrar.spawn(|| drop(region));
        }
        // A region may wait for the transfers of another engine.
        self.cx.shared.drains.send_replace(());
        #[cfg(feature = "metrics")]
        self.stats(true).record(&self.cx.shared.addr.0[0].to_string());
    }

    /// A connection that has ended is kept for some ticks, in which its last counts are reported.
    pub(super) fn stats(&self, with_dead: bool) -> EngineStats {
        let rail = |(domain, rail): (&Domain, &Option<Rail>)| RailStats {
            device: domain.device().attr().name.clone(),
            counters: rail.as_ref().map(|it| it.counters).unwrap_or_default(),
            links_down: 0,
        };
        let mut rails = Vec::from_iter(self.cx.shared.domains.iter().zip(&self.cx.rails).map(rail));
        let alive = self.connections.values().filter(|it| it.failure.is_none());
        alive.flat_map(|it| it.rails_down()).for_each(|index| rails[index].links_down += 1);
        EngineStats {
            rails,
            peers: self
                .connections
                .values()
                .filter(|it| with_dead || it.failure.is_none())
                .map(|it| it.stats())
                .collect(),
            peers_lost: self.cx.peers_lost,
        }
    }
}
