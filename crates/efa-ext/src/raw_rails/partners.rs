//! The other groups that a group knows.

use std::collections::VecDeque;

use super::RawRails;
use crate::{Endpoint, Error, FiAddr, RailAddr};

/// Another group.
#[derive(Debug)]
pub(super) struct Partner {
    pub(super) addr: RailAddr,
    /// For each of our rails: the peer's index there, and how many pieces for it the rail has.
    pub(super) lanes: Vec<(FiAddr, usize)>,
    /// Its transfers that can post.
    pub(super) backlog: VecDeque<usize>,
    pub(super) is_busy: bool,
}

impl RawRails {
    /// Gives another group an index, and starts the handshakes with it. Our rail `i` talks to its
    /// rail `i`, counted round if it has fewer.
    pub fn insert(&mut self, addr: &RailAddr) -> Result<FiAddr, Error> {
        if let Some(peer) = self.rails[0].av().find(&addr.0[0]) {
            let is_same = self.partners.get(&peer).is_some_and(|known| known.addr == *addr);
            let why = || Error::invalid("another group with that first rail is known already");
            return is_same.then_some(peer).ok_or_else(why);
        }
        let mut lanes = Vec::new();
        for (rail, &theirs) in self.rails.iter().zip(addr.0.iter().cycle()) {
            let inserted = match rail.av().find(&theirs) {
                Some(_) => Err(Error::invalid(format!("{theirs} is a rail of another group"))),
                None => rail.av().insert(theirs),
            };
            lanes.push((inserted.inspect_err(|_| self.forget(&lanes))?, 0));
        }
        self.rails.iter_mut().zip(&lanes).try_for_each(|(rail, lane)| rail.greet(lane.0))?;
        let peer = lanes[0].0;
        let (addr, backlog) = (addr.clone(), VecDeque::new());
        self.partners.insert(peer, Partner { addr, lanes, backlog, is_busy: false });
        Ok(peer)
    }

    /// Frees the index of a group with which no transfer is outstanding.
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        if self.transfers.iter().any(|(_, transfer)| transfer.peer == peer) {
            return Err(Error::invalid(format!("transfers with peer {peer} are outstanding")));
        }
        let partner = self.partners.remove(&peer).ok_or_else(|| unknown(peer))?;
        self.busy.retain(|other| *other != peer);
        self.forget(&partner.lanes);
        Ok(())
    }

    fn forget(&self, lanes: &[(FiAddr, usize)]) {
        self.rails.iter().zip(lanes).for_each(|(rail, lane)| _ = rail.av().remove(lane.0));
    }
}

pub(super) fn unknown(peer: FiAddr) -> Error {
    Error::invalid(format!("peer {peer} has not been inserted into this group"))
}
