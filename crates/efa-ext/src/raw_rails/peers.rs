//! Inserting and removing the peer groups of a rail group. A *transfer* is one read or write, made
//! of RDMA requests (*pieces*). A *reset* stops the writes with one immediate, after a control
//! message (*notice*) from their target.

use std::collections::VecDeque;

use efa_rdm::internal::RailEp;

use super::RawRails;
use crate::{Endpoint, Error, Fault, FiAddr, PeerError, RailAddr};

pub(super) const REMOVED: &str = "the peer has removed this group";

/// The state of one peer group.
#[derive(Debug)]
pub(super) struct PeerGroup {
    pub(super) addr: RailAddr,
    /// For each local rail: the peer's index on it, and the pieces in flight to the peer on it.
    pub(super) links: Vec<(FiAddr, usize)>,
    /// The keys of the transfers to this peer that have pieces to post.
    pub(super) backlog: VecDeque<usize>,
    /// The peer is in `RawRails::busy`.
    pub(super) is_busy: bool,
    /// The keys of this peer's resets in `RawRails::resets`.
    pub(super) resets: Vec<usize>,
    /// The serials of recently ended resets. Every rail gets the notice, and some get it late.
    pub(super) ended: VecDeque<u64>,
    /// The keys of the transfers that wait for a reset to end.
    pub(super) held: Vec<usize>,
}

impl RawRails {
    /// Inserts a peer group, starts the handshakes, and returns a number that is never reused.
    /// Local rail `i` talks to the peer's rail `i` modulo its rail count.
    ///
    /// # Errors
    /// A rail's address is invalid, or belongs to another group that is already inserted.
    pub fn insert(&mut self, addr: &RailAddr) -> Result<FiAddr, Error> {
        if let Some(peer) = self.rails[0].av().find(&addr.0[0]) {
            let is_same = self.peers.get(&peer).is_some_and(|known| known.addr == *addr);
            let why = || Error::invalid("another group with that first rail is known already");
            return is_same.then_some(peer).ok_or_else(why);
        }
        let mut links = Vec::new();
        for (rail, &theirs) in self.rails.iter().zip(addr.0.iter().cycle()) {
            let inserted = match rail.av().find(&theirs) {
                Some(_) => Err(Error::invalid(format!("{theirs} is a rail of another group"))),
                None => rail.av().insert(theirs),
            };
            links.push((inserted.inspect_err(|_| self.remove_links(&links))?, 0));
        }
        let started = self.rails.iter_mut().zip(&links).try_for_each(|(ep, to)| ep.handshake(to.0));
        started.inspect_err(|_| self.remove_links(&links))?;
        let mut was_removed = false;
        for (ours, theirs) in pairs(self.rails.len(), addr.0.len()) {
            was_removed |= self.rails[ours].insert_peer(addr.0[theirs]);
        }
        if was_removed {
            self.rails[0].deliver_notices();
        }
        let (peer, addr) = (links[0].0, addr.clone());
        let (backlog, resets, ended, held) = Default::default();
        let group = PeerGroup { addr, links, backlog, is_busy: false, resets, ended, held };
        self.peers.insert(peer, group);
        Ok(peer)
    }

    /// Removes a peer group.
    ///
    /// Receives that name the peer are cancelled. Until it is inserted again, its unmatched
    /// messages are dropped and its writes do not count. It is notified, and its operations then
    /// fail.
    ///
    /// # Errors
    /// The peer is unknown, or transfers to it are outstanding.
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        if self.transfers.iter().any(|(_, transfer)| transfer.peer == peer) {
            return Err(Error::invalid(format!("transfers with peer {peer} are outstanding")));
        }
        let group = self.peers.remove(&peer).ok_or_else(|| unknown(peer))?;
        self.busy.retain(|other| *other != peer);
        self.serial += 1;
        for (ours, theirs) in pairs(self.rails.len(), group.addr.0.len()) {
            self.rails[ours].remove_peer(group.addr.0[theirs], self.serial);
        }
        self.remove_links(&group.links);
        group.resets.into_iter().for_each(|key| self.advance_reset(key));
        Ok(())
    }

    /// Fails if `peer` is unknown, or has removed this group.
    pub(super) fn check_peer(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.peers.get(&peer).ok_or_else(|| unknown(peer))?;
        if self.rails[0].is_removed_by(peer)? {
            // The peer may have inserted this group again, in a notice that is still unread.
            self.drain_rails(1);
            self.post_backlogs();
            if self.rails[0].is_removed_by(peer)? {
                return Err(self.aborted_by(peer, REMOVED));
            }
        }
        Ok(())
    }

    /// Returns the error of an operation that `peer` has aborted.
    pub(super) fn aborted_by(&self, peer: FiAddr, why: &'static str) -> Error {
        let (ours, theirs) = (self.rails[0].addr(), self.peers[&peer].addr.0[0]);
        PeerError::new(ours, theirs, Fault::ABORTED, Some(why)).into()
    }

    fn remove_links(&self, links: &[(FiAddr, usize)]) {
        self.rails.iter().zip(links).for_each(|(rail, link)| _ = rail.av().remove(link.0));
    }
}

/// Returns each pair of a local and a remote rail on which either side may send.
fn pairs(ours: usize, theirs: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..ours.max(theirs)).map(move |index| (index % ours, index % theirs))
}

pub(super) fn unknown(peer: FiAddr) -> Error {
    Error::invalid(format!("peer {peer} has not been inserted into this group, or was removed"))
}
