//! The other groups that a group knows.

use std::collections::VecDeque;

use super::RawRails;
use crate::{Endpoint, Error, Fault, FiAddr, PeerError, RailAddr};

pub(super) const REMOVED: &str = "the peer has removed this group";

/// Another group.
#[derive(Debug)]
pub(super) struct Partner {
    pub(super) addr: RailAddr,
    /// For each of our rails: the peer's index there, and how many pieces for it the rail has.
    pub(super) lanes: Vec<(FiAddr, usize)>,
    /// Its transfers that can post.
    pub(super) backlog: VecDeque<usize>,
    pub(super) is_busy: bool,
    /// Its keys in the group's resets.
    pub(super) resets: Vec<usize>,
    /// The serials of the last that have ended. Each rail hears of a reset, and some may hear late.
    pub(super) ended: VecDeque<u64>,
    /// Its transfers that wait for a reset to end.
    pub(super) held: Vec<usize>,
}

impl RawRails {
    /// Gives another group a number that none has had, and starts the handshakes with it. Our rail
    /// `i` talks to its rail `i`, counted round if it has fewer.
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
        let greeted = self.rails.iter_mut().zip(&lanes).try_for_each(|(ep, to)| ep.handshake(to.0));
        greeted.inspect_err(|_| self.forget(&lanes))?;
        let mut was_removed = false;
        for (ours, theirs) in pairs(self.rails.len(), addr.0.len()) {
            was_removed |= self.rails[ours].note_inserted(addr.0[theirs]);
        }
        if was_removed {
            self.rails[0].deliver_notices();
        }
        let (peer, addr) = (lanes[0].0, addr.clone());
        let (backlog, resets, ended, held) = Default::default();
        let partner = Partner { addr, lanes, backlog, is_busy: false, resets, ended, held };
        self.partners.insert(peer, partner);
        Ok(peer)
    }

    /// Ends all dealings with a group with which no transfer of ours is outstanding.
    ///
    /// Receives that name it are cancelled. Until it is inserted again, its unmatched messages are
    /// dropped and its writes do not count. It is told, and its operations then fail.
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        if self.transfers.iter().any(|(_, transfer)| transfer.peer == peer) {
            return Err(Error::invalid(format!("transfers with peer {peer} are outstanding")));
        }
        let partner = self.partners.remove(&peer).ok_or_else(|| unknown(peer))?;
        self.busy.retain(|other| *other != peer);
        self.serial += 1;
        for (ours, theirs) in pairs(self.rails.len(), partner.addr.0.len()) {
            self.rails[ours].note_removed(partner.addr.0[theirs], self.serial);
        }
        self.forget(&partner.lanes);
        partner.resets.into_iter().for_each(|key| self.tend_reset(key));
        Ok(())
    }

    /// Refuses an operation for a group that is unknown, or has removed this one.
    pub(super) fn check_welcome(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.partners.get(&peer).ok_or_else(|| unknown(peer))?;
        if self.rails[0].is_removed_by(peer)? {
            // It may have inserted us since.
            self.catch_up(1);
            self.serve();
            if self.rails[0].is_removed_by(peer)? {
                return Err(self.aborted_by(peer, REMOVED));
            }
        }
        Ok(())
    }

    /// The failure of an operation that a partner does not want.
    pub(super) fn aborted_by(&self, peer: FiAddr, why: &'static str) -> Error {
        let (ours, theirs) = (self.rails[0].addr(), self.partners[&peer].addr.0[0]);
        PeerError::new(ours, theirs, Fault::ABORTED, Some(why)).into()
    }

    fn forget(&self, lanes: &[(FiAddr, usize)]) {
        self.rails.iter().zip(lanes).for_each(|(rail, lane)| _ = rail.av().remove(lane.0));
    }
}

/// The rails, ours and theirs, of which either talks to the other.
fn pairs(ours: usize, theirs: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..ours.max(theirs)).map(move |index| (index % ours, index % theirs))
}

pub(super) fn unknown(peer: FiAddr) -> Error {
    Error::invalid(format!("peer {peer} has not been inserted into this group, or was removed"))
}
