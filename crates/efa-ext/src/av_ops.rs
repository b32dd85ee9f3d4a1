//! The extensions of an address vector.

use std::time::Duration;

use crate::{Av, Endpoint, Error, FiAddr, PeerInfo, PeerState};

/// Operations on peers. An address vector may serve many endpoints, so each call names one.
pub trait AvOps {
    /// Exchanges handshakes with `peers`, which must be polling, so that the first transfer waits
    /// for none. It progresses `ep` until each peer is ready or has failed.
    ///
    /// # Errors
    /// The first peer's failure, an unknown peer, another vector's endpoint, or
    /// [`Error::TimedOut`]. After that the handshakes continue while `ep` is polled, so a zero
    /// `timeout` only starts them.
    fn warm_up(
        &self,
        ep: &mut impl Endpoint,
        peers: &[FiAddr],
        timeout: Duration,
    ) -> Result<(), Error>;

    /// Returns the route from `ep` to `peer`, the peer's features, and the state of the handshake.
    ///
    /// # Errors
    /// `peer` is unknown, or `ep` has another address vector.
    fn peer_info(&self, ep: &impl Endpoint, peer: FiAddr) -> Result<PeerInfo, Error>;
}

impl AvOps for Av {
    fn warm_up(
        &self,
        ep: &mut impl Endpoint,
        peers: &[FiAddr],
        timeout: Duration,
    ) -> Result<(), Error> {
        check_bound(self, ep)?;
        peers.iter().try_for_each(|&peer| ep.handshake(peer))?;
        let (mut left, mut outcome) = (peers, Ok(()));
        ep.drive_until(timeout, |ep| {
            while let [peer, rest @ ..] = left {
                match ep.peer_info(*peer).map(|info| info.state) {
                    Ok(PeerState::Ready) => {}
                    Ok(PeerState::Failed(error)) | Err(error) => {
                        outcome = outcome.clone().and(Err(error));
                    }
                    Ok(_) => return None,
                }
                left = rest;
            }
            Some(())
        })?;
        outcome
    }

    fn peer_info(&self, ep: &impl Endpoint, peer: FiAddr) -> Result<PeerInfo, Error> {
        check_bound(self, ep)?;
        ep.as_raw().peer_info(peer)
    }
}

fn check_bound(av: &Av, ep: &impl Endpoint) -> Result<(), Error> {
    let is_bound = ep.as_raw().av() == av;
    is_bound.then_some(()).ok_or_else(|| Error::invalid("the endpoint has another address vector"))
}
