//! What a rail group asks of its endpoints.

use std::time::Duration;

use efa_core::{Addr, Error, FiAddr};

use super::RawEp;

/// How long a notice is waited for. A peer that has stopped costs this once.
const PATIENCE: Duration = Duration::from_millis(100);

#[doc(hidden)]
impl RawEp {
    /// Makes it take [`Notice`](crate::Notice)s. It must not have been used.
    pub fn become_rail(&mut self) {
        self.engine.become_rail();
    }

    /// Reports no more writes with `immediate` that peers have started by the time they hear of this.
    pub fn give_up(&mut self, immediate: u64, serial: u64) {
        self.engine.give_up_immediate(&mut self.port, immediate, serial);
    }

    /// The same for all writes of `peer`, until [`note_inserted`](Self::note_inserted). Its unmatched
    /// messages are dropped, now and until then, and the receives that name it are cancelled.
    pub fn note_removed(&mut self, peer: Addr, serial: u64) {
        self.engine.note_removed(&mut self.port, peer, serial);
    }

    /// Ends that, and returns whether `peer` had been removed.
    pub fn note_inserted(&mut self, peer: Addr) -> bool {
        self.engine.note_inserted(&mut self.port, peer)
    }

    /// Waits until its notices are in their peers' queues, for which those need not poll.
    pub fn deliver_notices(&mut self) {
        let delivered = self.wait_for(PATIENCE, |ep| {
            ep.progress();
            ep.engine.awaited_by_notices().next().is_none().then_some(())
        });
        if delivered.is_err() {
            self.engine.note_late_peers();
        }
    }

    /// How many messages, writes and reads of peers it has handled.
    pub fn arrivals(&self) -> u64 {
        self.engine.traffic.received.total().operations
    }

    /// Whether `peer` is known to have removed this endpoint.
    pub fn is_removed_by(&mut self, peer: FiAddr) -> Result<bool, Error> {
        self.engine.is_removed_by(&mut self.port, peer)
    }
}
