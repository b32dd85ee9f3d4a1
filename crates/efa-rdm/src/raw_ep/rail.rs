//! What a rail group asks of its endpoints.

use std::time::Duration;

use efa_core::{Addr, Error, FiAddr};

use crate::RawEp;
use crate::engine::Engine;
use crate::proto::rail;

/// How long the delivery of a notice is waited for. A peer that has stopped costs this once.
const NOTICE_TIMEOUT: Duration = Duration::from_millis(100);

/// The operations of an endpoint that is a rail of a group.
pub trait RailEp {
    /// Makes an unused endpoint take [`Notice`](crate::internal::Notice)s.
    fn become_rail(&mut self);

    /// Stops reporting the writes with `immediate` that peers start before they hear of this reset.
    fn reset_immediate(&mut self, immediate: u64, serial: u64);

    /// Drops the writes and the unmatched messages of `peer` until [`insert_peer`](Self::insert_peer),
    /// and cancels the receives that name it.
    fn remove_peer(&mut self, peer: Addr, serial: u64);

    /// Undoes [`remove_peer`](Self::remove_peer), and returns whether a notice was sent to `peer`.
    fn insert_peer(&mut self, peer: Addr) -> bool;

    /// Waits until the notices are in their peers' receive queues. The peers need not poll for that.
    fn deliver_notices(&mut self);

    /// Returns how many messages, writes and reads of peers this endpoint has handled.
    fn arrivals(&self) -> u64;

    /// Returns whether `peer` is known to have removed this endpoint.
    ///
    /// # Errors
    /// `peer` is not in the address vector.
    fn is_removed_by(&mut self, peer: FiAddr) -> Result<bool, Error>;

    /// Returns whether closing still has to deliver: not in a forked child, and not a second time.
    fn may_linger(&self) -> bool;
}

impl RailEp for RawEp {
    fn become_rail(&mut self) {
        rail::enable(&mut self.engine.ep);
    }

    fn reset_immediate(&mut self, immediate: u64, serial: u64) {
        self.transmit_after(|engine| rail::reset_immediate(&mut engine.ep, immediate, serial));
    }

    fn remove_peer(&mut self, peer: Addr, serial: u64) {
        self.transmit_after(|Engine { ep, rx, .. }| rail::remove_peer(rx, ep, peer, serial));
    }

    fn insert_peer(&mut self, peer: Addr) -> bool {
        self.transmit_after(|engine| rail::insert_peer(&mut engine.ep, peer))
    }

    fn deliver_notices(&mut self) {
        let delivered = self.wait_for(NOTICE_TIMEOUT, |raw| {
            raw.progress();
            rail::undelivered_notices(&raw.engine.tx, &raw.engine.ep).next().is_none().then_some(())
        });
        if delivered.is_err() {
            rail::mark_late(&self.engine.tx, &mut self.engine.ep);
        }
    }

    fn arrivals(&self) -> u64 {
        self.engine.ep.traffic.received.total().operations
    }

    fn is_removed_by(&mut self, peer: FiAddr) -> Result<bool, Error> {
        let id = self.engine.ep.resolve(peer)?;
        let is_removed = rail::is_removed_by(&mut self.engine.ep, id);
        if is_removed {
            self.engine.transmit(&mut self.port);
        }
        Ok(is_removed)
    }

    fn may_linger(&self) -> bool {
        !self.has_lingered && !self.port.is_inherited()
    }
}
