//! Finds a peer by `fi_addr_t` or by raw address, whether or not it is in the address vector.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use efa_core::{Addr, Av, Error, FiAddr};
use efa_device::{Gid, Origin};
use rustc_hash::FxHashMap;

use crate::peer::{Peer, PeerId, State};
use crate::proto::select::RdmaSupport;
use crate::scheduler::control::Control;
use crate::wire::Sender;

/// A peer's hint has its index plus 1 in this many low bits. The high bits tell it from earlier
/// peers at that index.
const INDEX_BITS: u32 = 24;
/// The fewest new peers between two sweeps.
const MIN_SWEEP: usize = 64;

/// An endpoint's peers. A peer is created when first needed, so an unused address costs nothing here.
#[derive(Debug)]
pub(crate) struct PeerTable {
    peers: Vec<Peer>,
    /// The slots of `peers` that can be used again.
    free: Vec<PeerId>,
    /// How many peers were ever created.
    created: u32,
    /// How many more peers can be created before a sweep is due.
    until_sweep: usize,
    /// A cache of the address vector, so that a send takes no lock. Fast paths find their peer here,
    /// so it holds only peers that [accept operations](Peer::accepts_operations).
    by_fi_addr: Vec<Option<PeerId>>,
    by_addr: FxHashMap<(Gid, u16, u32), PeerId>,
    /// The latest peer at each GID and QPN, for packets that carry no connid.
    by_qp: FxHashMap<(Gid, u16), PeerId>,
    /// The peers that wait for a turn of the scheduler.
    pub(crate) scheduled: VecDeque<PeerId>,
    av: Av,
    /// The address vector's count of removals when the cache was last checked.
    removals_seen: u64,
    local: Addr,
    /// The RDMA that a peer is assumed to support before its handshake.
    assumed_rdma: RdmaSupport,
}

impl PeerTable {
    pub(crate) fn construct(av: &Av, local: Addr, assumed_rdma: RdmaSupport) -> Self {
        Self {
            peers: Vec::new(),
            free: Vec::new(),
            created: 0,
            until_sweep: MIN_SWEEP,
            by_fi_addr: Vec::new(),
            by_addr: FxHashMap::default(),
            by_qp: FxHashMap::default(),
            scheduled: VecDeque::new(),
            av: av.clone(),
            removals_seen: av.removals(),
            local,
            assumed_rdma,
        }
    }

    #[inline]
    pub(crate) fn av(&self) -> &Av {
        &self.av
    }

    /// Borrows a peer and the address vector at once.
    #[inline]
    pub(crate) fn with_av(&mut self, id: PeerId) -> (&mut Peer, &Av) {
        (&mut self.peers[id.0 as usize], &self.av)
    }

    /// Returns the peer at `fi_addr` if it is in the cache.
    #[inline]
    pub(crate) fn cached(&self, fi_addr: FiAddr) -> Option<PeerId> {
        (*self.by_fi_addr.get(fi_addr.0 as usize)?).filter(|_| self.is_cache_valid())
    }

    #[inline]
    fn is_cache_valid(&self) -> bool {
        self.av.removals() == self.removals_seen
    }

    /// Looks `fi_addr` up in the address vector, and creates its peer if need be.
    #[cold]
    pub(crate) fn resolve(&mut self, fi_addr: FiAddr) -> Result<PeerId, Error> {
        self.sync_with_av();
        let addr = self.av.lookup(fi_addr)?;
        let id = self.find_or_add(addr);
        // A peer that was first seen in a packet has only part of its raw address.
        self[id].addr = addr;
        self.set_fi_addr(id, fi_addr);
        let index = fi_addr.0 as usize;
        self.by_fi_addr.resize(self.by_fi_addr.len().max(index + 1), None);
        self.by_fi_addr[index] = Some(id).filter(|&id| self[id].accepts_operations());
        Ok(id)
    }

    /// Keeps a peer off the fast paths until it accepts operations again.
    pub(crate) fn uncache(&mut self, id: PeerId) {
        let index = self[id].fi_addr.0 as usize;
        if let Some(slot) = self.by_fi_addr.get_mut(index) {
            *slot = None;
        }
    }

    /// Changes a peer's state, and schedules the peer to act on it.
    pub(crate) fn set_state(&mut self, id: PeerId, state: State) {
        self.uncache(id);
        self.schedule(id).state = state;
    }

    /// Returns a peer's index in the address vector, or [`FiAddr::UNKNOWN`].
    #[inline]
    pub(crate) fn fi_addr(&mut self, id: PeerId) -> FiAddr {
        self[id]
            .fi_addr
            .known()
            .filter(|_| self.is_cache_valid())
            .unwrap_or_else(|| self.search_av(id))
    }

    /// Returns [`fi_addr`](Self::fi_addr) during a poll, which has just checked for removals.
    #[inline]
    pub(crate) fn fi_addr_in_poll(&mut self, id: PeerId) -> FiAddr {
        self[id].fi_addr.known().unwrap_or_else(|| self.search_av(id))
    }

    #[cold]
    fn search_av(&mut self, id: PeerId) -> FiAddr {
        self.sync_with_av();
        let insertions = self.av.insertions();
        if std::mem::replace(&mut self[id].av_searched_at, insertions) != insertions {
            self.set_fi_addr(id, self.av.find(&self[id].addr).unwrap_or(FiAddr::UNKNOWN));
        }
        self[id].fi_addr
    }

    fn set_fi_addr(&mut self, id: PeerId, fi_addr: FiAddr) {
        (self[id].fi_addr, self[id].av_generation) = (fi_addr, self.av.generation(fi_addr));
    }

    /// Catches up with the addresses that were removed from the address vector.
    #[inline]
    pub(crate) fn sync_with_av(&mut self) {
        if !self.is_cache_valid() {
            self.apply_removals();
        }
    }

    #[cold]
    fn apply_removals(&mut self) {
        self.removals_seen = self.av.removals();
        self.by_fi_addr.clear();
        for peer in self.peers.iter_mut().filter(|peer| peer.fi_addr != FiAddr::UNKNOWN) {
            if peer.av_generation.is_none()
                || self.av.generation(peer.fi_addr) != peer.av_generation
            {
                (peer.fi_addr, peer.av_searched_at) = (FiAddr::UNKNOWN, 0);
                // A peer with the C provider may have removed this endpoint too, and then expects id 0.
                if !peer.keeps_msg_ids() && (peer.next_send_id != 0 || peer.features().is_some()) {
                    peer.start_msg_id_queries(self.local);
                }
            }
        }
    }

    /// Returns the sender of a packet if the device has a valid hint for it.
    #[inline(always)]
    fn hinted_sender(&self, from: &Origin<'_>, connid: Option<u32>) -> Option<PeerId> {
        let id = (*from.peer_hint % (1 << INDEX_BITS)).wrapping_sub(1);
        let peer = self.peers.get(id as usize)?;
        (peer.hint == *from.peer_hint && connid.is_none_or(|connid| connid == peer.addr.connid))
            .then_some(PeerId(id))
    }

    /// Returns the sender of a packet if a fast path may take that packet: the device has a hint for
    /// the peer, and the peer is connected, so that the packet cannot change its state.
    #[inline(always)]
    pub(crate) fn connected_sender(
        &self,
        from: &Origin<'_>,
        connid: Option<u32>,
    ) -> Option<PeerId> {
        let id = self.hinted_sender(from, connid)?;
        matches!(self[id].state, State::Connected).then_some(id)
    }

    /// Returns the sender of any packet. A new connid at a known QPN is a new peer (section 4.4).
    #[inline]
    pub(crate) fn identify(&mut self, from: &Origin<'_>, sender: &Sender) -> Option<PeerId> {
        self.hinted_sender(from, sender.any_connid()).or_else(|| {
            // An old adapter reports no GID for an unknown peer. The raw address header then has it.
            let reported = Some(*from.gid).filter(|gid| *gid != Gid::default());
            let (gid, qpn) = (reported.or(sender.raw_addr.map(|addr| addr.gid))?, from.qpn);
            match from.connid.or(sender.any_connid()) {
                Some(connid) => Some(self.find_or_add(Addr { gid, qpn, connid, host: 0 })),
                None => self.by_qp.get(&(gid, qpn)).copied(),
            }
        })
    }

    pub(crate) fn find(&self, addr: &Addr) -> Option<PeerId> {
        self.by_addr.get(&addr.id()).copied()
    }

    fn find_or_add(&mut self, addr: Addr) -> PeerId {
        *self.by_addr.entry(addr.id()).or_insert_with(|| {
            let id = self.free.pop().unwrap_or(PeerId(self.peers.len() as u32));
            (self.created, self.until_sweep) =
                (self.created.wrapping_add(1), self.until_sweep.saturating_sub(1));
            let peer =
                Peer::construct(addr, self.assumed_rdma, self.created << INDEX_BITS | (id.0 + 1));
            match self.peers.get_mut(id.0 as usize) {
                Some(slot) => *slot = peer,
                None => self.peers.push(peer),
            }
            self.by_qp.insert((addr.gid, addr.qpn), id);
            id
        })
    }

    /// Whether so many peers are new that a pass over all of them costs little for each.
    pub(crate) fn is_sweep_due(&self) -> bool {
        self.until_sweep == 0
    }

    /// Returns the peers that are not in the address vector and have nothing queued.
    pub(crate) fn start_sweep(&mut self) -> Vec<PeerId> {
        self.until_sweep = (self.len() / 2).max(MIN_SWEEP);
        let mut ids = self.ids();
        ids.retain(|&id| !self[id].is_scheduled && self.fi_addr(id) == FiAddr::UNKNOWN);
        ids
    }

    /// Returns all peers, in the order of their indexes.
    pub(crate) fn ids(&self) -> Vec<PeerId> {
        let mut ids: Vec<_> = self.by_addr.values().copied().collect();
        ids.sort_unstable();
        ids
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (0..).map(PeerId).zip(&self.peers)
    }

    /// Frees the slot of a peer that nothing refers to.
    pub(crate) fn remove(&mut self, id: PeerId) {
        let free = Peer::construct(Addr::default(), RdmaSupport::default(), 0);
        let Peer { addr, .. } = std::mem::replace(&mut self[id], free);
        self.by_addr.remove(&addr.id());
        if self.by_qp.get(&(addr.gid, addr.qpn)) == Some(&id) {
            self.by_qp.remove(&(addr.gid, addr.qpn));
        }
        self.free.push(id);
    }

    pub(crate) fn len(&self) -> usize {
        self.by_addr.len()
    }

    /// Gives a peer a turn of the scheduler, and returns it so that the caller can queue its work.
    #[inline]
    pub(crate) fn schedule(&mut self, id: PeerId) -> &mut Peer {
        if !std::mem::replace(&mut self[id].is_scheduled, true) {
            self.scheduled.push_back(id);
        }
        &mut self[id]
    }

    #[inline]
    pub(crate) fn queue_control(&mut self, id: PeerId, control: Control) {
        self.schedule(id).control_queue.push_back(control);
    }
}

impl Index<PeerId> for PeerTable {
    type Output = Peer;

    #[inline]
    fn index(&self, id: PeerId) -> &Peer {
        &self.peers[id.0 as usize]
    }
}

impl IndexMut<PeerId> for PeerTable {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id.0 as usize]
    }
}
