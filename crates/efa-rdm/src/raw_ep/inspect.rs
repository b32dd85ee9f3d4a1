//! Looking into an endpoint.

use std::time::Duration;

use efa_core::{Error, FiAddr};

use super::RawEp;
use crate::{Endpoint, Outstanding, PeerInfo, Traffic};

impl RawEp {
    /// See [`EpAttr::may_sleep`](crate::EpAttr::may_sleep).
    pub fn may_sleep(&self) -> bool {
        self.may_sleep
    }

    /// What it has moved.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.engine.traffic;
        traffic.retransmissions += self.port.retransmissions();
        traffic
    }

    /// What it knows of a peer in its address vector.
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
        self.engine.greet(&mut self.port, peer)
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
