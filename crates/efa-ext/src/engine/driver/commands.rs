//! Carrying out what the program's handles ask for.

use std::sync::Arc;

use super::tick::Alarm;
use super::{Driver, watch};
use crate::Fault;
use crate::engine::connection::{Connection, Ending, Sender, fence_now};
use crate::engine::landings::SLOTS;
use crate::engine::peer::PeerState;
use crate::engine::shared::{Command, closed};

/// The most commands of one round, so that a flood of them does not keep the rails waiting.
const MAX_COMMANDS: usize = 1024;

impl Driver {
    /// Returns whether there were any.
    pub(super) fn take_commands(&mut self) -> bool {
        let take = |_| self.commands.try_recv().ok().map(|command| self.execute(command));
        (0..MAX_COMMANDS).map_while(take).count() > 0
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::AddRail(index, mut rail) => {
                if let Err(why) = watch(&self.cx.shared.waiter, &mut rail.ep) {
                    tracing::warn!("rail {index} is slow, since it cannot wake the engine: {why}");
                }
                self.cx.rails[index] = Some(*rail);
            }
            Command::Register(region) => self.regions.push(region),
            Command::Connect(peer) => self.add_connection(peer),
            Command::Send(peer, bytes, reply) => {
                self.with_connection(peer, |it, cx| it.send(&bytes, Sender::Program(reply), cx));
            }
            Command::Acknowledge(peer) => {
                self.with_connection(peer, |connection, _| connection.channel.needs_frame = true);
            }
            Command::Grant(peer) if self.connections.contains_key(&peer.number) => {
                let is_closing = self.is_closing;
                self.with_connection(peer.number, |connection, cx| {
                    connection.add_new_grants(cx);
                    is_closing.then(|| connection.revoke(.., |_| true, cx));
                });
            }
            Command::Grant(peer) => {
                let error = peer.status.borrow().failure.clone().unwrap_or_else(closed);
                self.cx.shared.fencer.spawn(move || fence_now(&peer.take_new_grants(), &error));
            }
            Command::Revoke(peer, id) => {
                self.with_connection(peer, |connection, cx| {
                    connection.revoke(id..=id, |_| true, cx)
                });
            }
            Command::RevokeAll(peer, reply) => {
                let grants = self.with_connection(peer, |it, cx| it.revoke(.., |_| true, cx));
                _ = reply.send(grants.unwrap_or_default());
            }
            Command::RevokeRegion(region) => {
                for (&number, connection) in &mut self.connections {
                    connection.revoke(.., |grant| grant.regions.contains(&region), &mut self.cx);
                    self.active.push(number);
                }
            }
            Command::Fenced(peer, then) => {
                _ = self.with_connection(peer, |it, cx| it.on_fenced(then, cx))
            }
            Command::Evict(peer) => {
                let evicted = self.with_connection(peer.number, |it, cx| {
                    it.end(
                        it.error(Fault::DISOWNED, "the peer has been evicted"),
                        Ending::Evicted,
                        cx,
                    );
                });
                evicted.unwrap_or_else(|| peer.fail(closed(), true));
            }
            Command::Start(start) => self.start(start),
            Command::Cancel(transfer) => self.cancel(transfer, crate::Error::Canceled),
            Command::Alarm(timeout, ring) => {
                let time = self.cx.now.saturating_add(timeout);
                self.alarms.insert((time, self.cx.shared.next_number()), Alarm::Wait(ring));
            }
            Command::Stats(reply) => _ = reply.send(self.stats(false)),
            Command::Close => {
                self.is_closing = true;
                self.connections
                    .values_mut()
                    .for_each(|it| _ = it.revoke(.., |_| true, &mut self.cx));
                self.active.extend(self.connections.keys());
            }
        }
    }

    /// Does nothing for a peer whose `Hello` has come before its command.
    pub(super) fn add_connection(&mut self, peer: Arc<PeerState>) {
        let number = peer.number;
        if self.connections.contains_key(&number) || peer.status.borrow().failure.is_some() {
            return;
        }
        let mut slots = (self.next_slot..SLOTS).chain(0..self.next_slot).map(|slot| slot as u16);
        let slot = slots.find(|slot| !self.slots.contains_key(slot));
        if let Some(slot) = slot {
            self.slots.insert(slot, number);
            self.next_slot = usize::from(slot) + 1;
        }
        self.connections.insert(number, Connection::new(peer, slot, &mut self.cx));
        self.active.push(number);
    }
}
