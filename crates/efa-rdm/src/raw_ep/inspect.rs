//! Read-only views of an endpoint, and what extensions build on.

use std::time::Duration;

use efa_core::{Error, FiAddr};

use crate::engine::Engine;
use crate::proto::handshake;
use crate::recovery::resync;
use crate::{Endpoint, Outstanding, PeerInfo, RawEp, Traffic};

impl RawEp {
    /// Returns whether the endpoint was opened with [`EpAttr::may_sleep`](crate::EpAttr::may_sleep).
    pub fn may_sleep(&self) -> bool {
        self.may_sleep
    }

    /// Returns the endpoint's traffic counters.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.engine.ep.traffic;
        traffic.retransmissions += self.port.retransmissions();
        traffic
    }

    /// Returns what the endpoint knows about a peer.
    ///
    /// # Errors
    /// `peer` is not in the address vector.
    pub fn peer_info(&self, peer: FiAddr) -> Result<PeerInfo, Error> {
        self.engine.peer_info(&self.port, peer)
    }
}

impl Endpoint for RawEp {
    fn as_raw(&self) -> &Self {
        self
    }

    fn outstanding(&self) -> Vec<Outstanding> {
        self.engine.outstanding()
    }

    fn handshake(&mut self, peer: FiAddr) -> Result<(), Error> {
        let id = self.engine.ep.resolve(peer)?;
        self.transmit_after(|Engine { ep, .. }| {
            resync::retry(&mut ep.peers, id);
            if ep.peers[id].state.is_open() {
                handshake::request_again(&mut ep.peers, id);
            }
        });
        Ok(())
    }

    fn drive_until<T>(
        &mut self,
        timeout: Duration,
        mut look: impl FnMut(&Self) -> Option<T>,
    ) -> Result<T, Error> {
        self.wait_for(timeout, |ep| {
            ep.progress();
            look(ep)
        })
    }
}
