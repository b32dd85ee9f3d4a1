//! Finds a peer by index or by address, whether or not it is in the address vector.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use efa_core::{Addr, Av, Error, FiAddr};
use efa_device::{Gid, Origin};
use rustc_hash::FxHashMap;

use crate::peer::{Admission, Peer, PeerId, State};
use crate::rdma::Rdma;
use crate::wire::Sender;

/// A peer_hint is a peer's index and 1 in these bits, under bits that tell it from others at that index.
const INDEX_BITS: u32 = 24;
const MIN_SWEEP: usize = 64;

/// An endpoint's peers. One is made when first needed, so an idle address costs nothing here.
#[derive(Debug)]
pub(crate) struct PeerTable {
    peers: Vec<Peer>,
    /// Places in `peers` that can be used again.
    vacant: Vec<PeerId>,
    /// How many peers were ever made.
    made: u32,
    /// How many more can be made before it is time to look for ones that can go.
    until_sweep: usize,
    /// A copy of the address vector, so that a send takes no lock. Fast paths find their peer here,
    /// so it has only those that [take operations](Peer::takes_operations).
    by_fi_addr: Vec<Option<PeerId>>,
    by_addr: FxHashMap<(Gid, u16, u32), PeerId>,
    /// The last peer to have had each queue pair, for packets that carry no connid.
    by_qp: FxHashMap<(Gid, u16), PeerId>,
    /// The peers with something to send, which take turns.
    pub(crate) busy: VecDeque<PeerId>,
    av: Av,
    removals_seen: u64,
    local: Addr,
    /// What a new peer is taken to offer.
    presumed: Rdma,
}

impl PeerTable {
    pub(crate) fn construct(av: &Av, local: Addr, presumed: Rdma) -> Self {
        Self {
            peers: Vec::new(),
            vacant: Vec::new(),
            made: 0,
            until_sweep: MIN_SWEEP,
            by_fi_addr: Vec::new(),
            by_addr: FxHashMap::default(),
            by_qp: FxHashMap::default(),
            busy: VecDeque::new(),
            av: av.clone(),
            removals_seen: av.removals(),
            local,
            presumed,
        }
    }

    #[inline(always)]
    pub(crate) fn av(&self) -> &Av {
        &self.av
    }

    /// A peer, while the address vector is in use too.
    #[inline(always)]
    pub(crate) fn with_av(&mut self, id: PeerId) -> (&mut Peer, &Av) {
        (&mut self.peers[id.0 as usize], &self.av)
    }

    /// The peer that the caller means.
    #[inline(always)]
    pub(crate) fn resolve(&mut self, fi_addr: FiAddr) -> Result<PeerId, Error> {
        self.cached(fi_addr).map_or_else(|| self.resolve_in_av(fi_addr), Ok)
    }

    /// The same, if that takes no look at the address vector.
    #[inline(always)]
    pub(crate) fn cached(&self, fi_addr: FiAddr) -> Option<PeerId> {
        (*self.by_fi_addr.get(fi_addr.0 as usize)?).filter(|_| self.is_current())
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        self.av.removals() == self.removals_seen
    }

    #[cold]
    fn resolve_in_av(&mut self, fi_addr: FiAddr) -> Result<PeerId, Error> {
        self.notice_removals();
        let addr = self.av.lookup(fi_addr)?;
        let id = self.find_or_add(addr);
        // A packet may have introduced it with less than its whole address.
        self[id].addr = addr;
        self.name(id, fi_addr);
        let index = fi_addr.0 as usize;
        self.by_fi_addr.resize(self.by_fi_addr.len().max(index + 1), None);
        self.by_fi_addr[index] = Some(id).filter(|&id| self[id].takes_operations());
        Ok(id)
    }

    /// Keeps a peer off the fast paths until it takes operations again.
    pub(crate) fn uncache(&mut self, id: PeerId) {
        let index = self[id].fi_addr.0 as usize;
        if let Some(place) = self.by_fi_addr.get_mut(index) {
            *place = None;
        }
    }

    /// Changes a peer's state, and gives it a turn to act on that.
    pub(crate) fn set_state(&mut self, id: PeerId, state: State) {
        self.uncache(id);
        self.wake(id).state = state;
    }

    /// What the caller knows the peer as.
    #[inline(always)]
    pub(crate) fn fi_addr(&mut self, id: PeerId) -> FiAddr {
        self[id].fi_addr.known().filter(|_| self.is_current()).unwrap_or_else(|| self.look_for(id))
    }

    /// The same within a poll, just before which removals were noticed.
    #[inline(always)]
    pub(crate) fn sender(&mut self, id: PeerId) -> FiAddr {
        self[id].fi_addr.known().unwrap_or_else(|| self.look_for(id))
    }

    #[cold]
    fn look_for(&mut self, id: PeerId) -> FiAddr {
        self.notice_removals();
        let insertions = self.av.insertions();
        if std::mem::replace(&mut self[id].missing_at, insertions) != insertions {
            self.name(id, self.av.find(&self[id].addr).unwrap_or(FiAddr::UNKNOWN));
        }
        self[id].fi_addr
    }

    fn name(&mut self, id: PeerId, fi_addr: FiAddr) {
        (self[id].fi_addr, self[id].insertion) = (fi_addr, self.av.generation(fi_addr));
    }

    #[inline(always)]
    pub(crate) fn notice_removals(&mut self) {
        if !self.is_current() {
            self.forget_removed();
        }
    }

    #[cold]
    fn forget_removed(&mut self) {
        self.removals_seen = self.av.removals();
        self.by_fi_addr.clear();
        for peer in self.peers.iter_mut().filter(|peer| peer.fi_addr != FiAddr::UNKNOWN) {
            if peer.insertion.is_none() || self.av.generation(peer.fi_addr) != peer.insertion {
                (peer.fi_addr, peer.missing_at) = (FiAddr::UNKNOWN, 0);
                peer.note_removal(self.local);
            }
        }
    }

    /// The sender of a packet, if the device remembers it.
    #[inline(always)]
    pub(crate) fn remembered(&self, from: &Origin<'_>, connid: Option<u32>) -> Option<PeerId> {
        let id = (*from.peer_hint % (1 << INDEX_BITS)).wrapping_sub(1);
        let peer = self.peers.get(id as usize).filter(|peer| peer.peer_hint == *from.peer_hint)?;
        connid.is_none_or(|connid| connid == peer.addr.connid).then_some(PeerId(id))
    }

    /// The remembered sender of a packet, if a fast path may take its packets.
    #[inline(always)]
    pub(crate) fn recall(&self, from: &Origin<'_>, connid: Option<u32>) -> Option<PeerId> {
        self.remembered(from, connid)
            .filter(|&id| self[id].state.admission() == Admission::FastPath)
    }

    /// The recalled sender, if `msg_id` is simply its next message, with none waiting behind it.
    #[inline(always)]
    pub(crate) fn expecting(
        &mut self,
        from: &Origin<'_>,
        connid: Option<u32>,
        msg_id: u32,
    ) -> Option<(PeerId, &mut Peer)> {
        let id = self.recall(from, connid)?;
        let peer = &mut self[id];
        (peer.next_recv_id == msg_id && peer.early == 0).then_some((id, peer))
    }

    /// The sender of a packet. A new connid on a known queue pair is a new peer.
    pub(crate) fn identify(&mut self, from: &Origin<'_>, sender: &Sender) -> Option<PeerId> {
        // An old adapter does not say where a stranger's packet is from. The packet then does.
        let reported = Some(*from.gid).filter(|gid| *gid != Gid::default());
        let (gid, qpn) = (reported.or(sender.raw_addr.map(|addr| addr.gid))?, from.qpn);
        match from.connid.or(sender.any_connid()) {
            Some(connid) => Some(self.find_or_add(Addr { gid, qpn, connid, host: 0 })),
            None => self.by_qp.get(&(gid, qpn)).copied(),
        }
    }

    pub(crate) fn find(&self, addr: &Addr) -> Option<PeerId> {
        self.by_addr.get(&addr.id()).copied()
    }

    fn find_or_add(&mut self, addr: Addr) -> PeerId {
        *self.by_addr.entry(addr.id()).or_insert_with(|| {
            let id = self.vacant.pop().unwrap_or(PeerId(self.peers.len() as u32));
            (self.made, self.until_sweep) =
                (self.made.wrapping_add(1), self.until_sweep.saturating_sub(1));
            let peer = Peer::construct(addr, self.presumed, self.made << INDEX_BITS | (id.0 + 1));
            match self.peers.get_mut(id.0 as usize) {
                Some(place) => *place = peer,
                None => self.peers.push(peer),
            }
            self.by_qp.insert((addr.gid, addr.qpn), id);
            id
        })
    }

    /// Whether so many peers are new that looking at all of them costs little for each.
    pub(crate) fn wants_sweep(&self) -> bool {
        self.until_sweep == 0
    }

    /// The peers that are not in the address vector, and have nothing queued.
    pub(crate) fn sweep(&mut self) -> Vec<PeerId> {
        self.until_sweep = (self.len() / 2).max(MIN_SWEEP);
        let mut ids = self.ids();
        ids.retain(|&id| !self[id].is_busy && self.fi_addr(id) == FiAddr::UNKNOWN);
        ids
    }

    pub(crate) fn ids(&self) -> Vec<PeerId> {
        let mut ids: Vec<_> = self.by_addr.values().copied().collect();
        ids.sort_unstable();
        ids
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        (0..).map(PeerId).zip(&self.peers)
    }

    /// Frees the place of a peer that nothing refers to.
    pub(crate) fn forget(&mut self, id: PeerId) {
        let vacant = Peer::construct(Addr::default(), Rdma::default(), 0);
        let Peer { addr, .. } = std::mem::replace(&mut self[id], vacant);
        self.by_addr.remove(&addr.id());
        if self.by_qp.get(&(addr.gid, addr.qpn)) == Some(&id) {
            self.by_qp.remove(&(addr.gid, addr.qpn));
        }
        self.vacant.push(id);
    }

    pub(crate) fn len(&self) -> usize {
        self.by_addr.len()
    }

    /// Gives the peer a turn to send, and returns it so that the caller can say what.
    #[inline]
    pub(crate) fn wake(&mut self, id: PeerId) -> &mut Peer {
        if !std::mem::replace(&mut self[id].is_busy, true) {
            self.busy.push_back(id);
        }
        &mut self[id]
    }
}

impl Index<PeerId> for PeerTable {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &Peer {
        &self.peers[id.0 as usize]
    }
}

impl IndexMut<PeerId> for PeerTable {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id.0 as usize]
    }
}
