//! An engine's progress: one *round* takes the commands and the completions, and then posts what is due.

mod commands;
mod polling;
mod tick;
mod transfers;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use efa_core::internal::Notifier;
use efa_rdm::internal::RailEp;

use self::tick::{Alarm, TICK};
use self::transfers::Running;
use super::EngineAttr;
use super::connection::{Connection, Context, Ending, fence_now};
use super::control_ep::ControlEp;
use super::shared::{Command, MAX_CONTROL_RAILS, Shared, closed};
use crate::rail_names::check_count;
use crate::{CqSource, Domain, Error, RailAddr, RawEp, Region, Side, Waiter};

/// What makes an [`Engine`](crate::Engine) progress. Peers take one that is not driven for dead.
pub struct Driver {
    /// Declared first, for its endpoints.
    cx: Context,
    commands: mpsc::Receiver<Command>,
    connections: BTreeMap<u64, Connection>,
    /// The connections that may have something to post or to send, some more than once.
    active: Vec<u64>,
    /// The connection that has each slot. The next to be given is the first free one from `next_slot`.
    slots: BTreeMap<u16, u64>,
    next_slot: usize,
    transfers: BTreeMap<u64, Running>,
    /// By time, and then by a number of their own.
    alarms: BTreeMap<(Duration, u64), Alarm>,
    next_tick: Duration,
    regions: Vec<Region>,
    /// Where a rail's immediates are taken to.
    immediates: Vec<u32>,
    is_closing: bool,
    /// Still set at the next round if a panic has interrupted one.
    is_in_round: bool,
    is_stopped: bool,
}

impl Driver {
    pub(super) fn construct(
        domains: &[Domain],
        attr: &EngineAttr,
    ) -> Result<(Self, Arc<Shared>), Error> {
        check_count(domains.len())?;
        // Adapters that are far apart in the list are the least likely to fail together.
        let count = domains.len().min(MAX_CONTROL_RAILS);
        let control =
            (0..count).map(|index| ControlEp::construct(&domains[index * domains.len() / count]));
        let mut control = control.collect::<Result<Vec<_>, _>>()?;
        let addr = RailAddr(control.iter().map(|it| it.rail.ep.addr()).collect());
        let (sender, commands) = mpsc::channel();
        let shared = Arc::new(Shared::construct(domains, addr, sender)?);
        control.iter_mut().try_for_each(|it| watch(&shared.waiter, &mut it.rail.ep))?;

        let timeout = attr.peer_timeout.unwrap_or(domains[0].settings().peer_timeout);
        let ticks = timeout.max(Duration::from_secs(1)).div_duration_f64(TICK);
        let cx = Context {
            now: control[0].rail.ep.now(),
            control,
            rails: domains.iter().map(|_| None).collect(),
            batches: Default::default(),
            events: Default::default(),
            results: Vec::new(),
            shared: Arc::clone(&shared),
            timeout: ticks as u32,
            peers_lost: 0,
        };
        let driver = Self {
            next_tick: cx.now + TICK,
            cx,
            commands,
            connections: BTreeMap::new(),
            active: Vec::new(),
            slots: BTreeMap::new(),
            next_slot: 0,
            transfers: BTreeMap::new(),
            alarms: BTreeMap::new(),
            regions: Vec::new(),
            immediates: Vec::new(),
            is_closing: false,
            is_in_round: false,
            is_stopped: false,
        };
        Ok((driver, shared))
    }

    /// Does what can be done now, and returns whether there was anything.
    pub fn progress(&mut self) -> bool {
        if std::mem::replace(&mut self.is_in_round, true) || self.is_stopped {
            self.stop();
            return false;
        }
        self.cx.now = self.cx.control[0].rail.ep.now();
        let mut has_worked = self.take_commands() | self.poll() | self.ring_alarms();
        self.handle_events();
        if self.is_closing && self.transfers.is_empty() {
            self.end_idle_connections();
        }
        self.active.sort_unstable();
        self.active.dedup();
        let count = self.active.len();
        (0..count).for_each(|index| has_worked |= self.transmit(self.active[index]));
        self.active.drain(..count);
        has_worked |= !self.cx.events.is_empty() || !self.cx.results.is_empty();
        self.cx.results.drain(..).for_each(|result| result());
        self.is_in_round = false;
        if self.is_closing && self.connections.is_empty() && self.transfers.is_empty() {
            self.stop();
        }
        has_worked
    }

    /// Makes progress until the engine has closed, and sleeps while there is nothing to do.
    pub fn run(mut self) {
        let waiter = self.cx.shared.waiter.clone();
        while !self.is_stopped {
            let poll = |driver: &mut Self| (driver.progress() || driver.is_stopped).then_some(());
            waiter.wait(Duration::MAX, &mut self, poll, Self::arm);
        }
    }

    /// Returns for how long the driver may sleep.
    fn arm(&mut self, notifier: &Notifier) -> Duration {
        let control = self.cx.control.iter_mut().map(|it| &mut it.rail);
        let rails = control.chain(self.cx.rails.iter_mut().flatten());
        let idle =
            rails.fold(Duration::MAX, |idle, rail| idle.min(rail.ep.arm(Side::Both, notifier)));
        // Arming polls, and neither an immediate nor a handshake has a completion to say so.
        if self.progress() || self.is_stopped {
            return Duration::ZERO;
        }
        let alarm = self.alarms.keys().next().map_or(Duration::MAX, |&(time, _)| time);
        idle.min(alarm.min(self.next_tick).saturating_sub(self.cx.now))
    }

    /// Calls `act` with a connection, if that still exists, and gives it a turn in this round.
    fn with_connection<T>(
        &mut self,
        number: u64,
        act: impl FnOnce(&mut Connection, &mut Context) -> T,
    ) -> Option<T> {
        let connection = self.connections.get_mut(&number)?;
        self.active.push(number);
        Some(act(connection, &mut self.cx))
    }

    /// Gives a connection its turn, and returns whether it has more to do at once.
    fn transmit(&mut self, number: u64) -> bool {
        let Some(connection) = self.connections.get_mut(&number) else { return false };
        let (stays_active, has_more) = connection.transmit(&mut self.cx);
        self.active.extend(stays_active.then_some(number));
        if connection.is_released() && !connection.peer.status.borrow().is_released {
            let peer = Arc::clone(&connection.peer);
            self.cx.publish(move || peer.status.send_modify(|status| status.is_released = true));
        }
        if connection.is_over(self.is_closing) {
            connection.remove_addresses(&mut self.cx);
            connection.slot.map(|slot| self.slots.remove(&slot));
            self.connections.remove(&number);
            self.cx.shared.trim_inbox();
        }
        has_more
    }

    fn end_idle_connections(&mut self) {
        for (&number, connection) in &mut self.connections {
            if connection.failure.is_none() && connection.is_idle() {
                connection.end(closed(), Ending::Closed, &mut self.cx);
            }
            self.active.push(number);
        }
    }

    /// Closes the endpoints, and ends whatever is left without them.
    fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopped, true) {
            return;
        }
        self.cx.control.clear();
        self.cx.rails.clear();
        self.cx.results.drain(..).for_each(|result| result());
        let (mut peers, mut grants) = (Vec::new(), Vec::new());
        self.cx.shared.refuse_commands();
        for command in self.commands.try_iter() {
            match command {
                Command::Connect(peer) => peers.push(peer),
                Command::Grant(peer) => grants.extend(peer.take_new_grants()),
                _ => {}
            }
        }
        fence_now(&grants, &closed());
        for mut connection in std::mem::take(&mut self.connections).into_values() {
            connection.fence_now(&closed());
            peers.push(connection.peer);
        }
        for peer in peers {
            self.cx.shared.forget(&peer);
            peer.fail(closed(), false);
            peer.status.send_modify(|status| status.is_released = true);
        }
        (self.transfers, self.alarms, self.regions) = Default::default();
        self.cx.shared.inbox.send_modify(|inbox| inbox.is_closed = true);
        self.cx.shared.drains.send_replace(());
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.cx.shared.check_process().is_ok() {
            self.stop();
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("connections", &self.connections).finish_non_exhaustive()
    }
}

fn watch(waiter: &Waiter, ep: &mut RawEp) -> Result<(), Error> {
    let mut watched = Ok(());
    ep.wait_handles(|handle| watched = watched.clone().and(waiter.watch(handle)));
    watched
}
