//! An endpoint's lock-free cache of the address vector: index to route, and sender to index. A
//! *route* is the device's handle for sending to one peer, such as an AH and a QPN.

use efa_device::internal::DirectPort;
use efa_device::{Gid, Origin, Route};

use crate::{Addr, Av, Error, FiAddr};

/// The sender of a packet, as far as the device reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sender {
    gid: Gid,
    qpn: u16,
    connid: Option<u32>,
}

impl From<&Origin<'_>> for Sender {
    #[inline]
    fn from(origin: &Origin<'_>) -> Self {
        Self { gid: *origin.gid, qpn: origin.qpn, connid: origin.connid }
    }
}

/// A peer's address, and the device's route to it.
#[derive(Debug)]
pub(super) struct PeerRoute {
    pub(super) addr: Addr,
    pub(super) route: Route,
}

#[derive(Debug)]
pub(super) struct Peers {
    pub(super) av: Av,
    /// Routes by `FiAddr`, valid while the address vector's removal count equals `removals`.
    routes: Vec<Option<PeerRoute>>,
    removals: u64,
    /// Senders by `FiAddr`, valid while insertions plus removals equal `changes`.
    senders: Vec<Option<Sender>>,
    changes: u64,
}

impl Peers {
    pub(super) fn construct(av: &Av) -> Self {
        Self { av: av.clone(), routes: Vec::new(), removals: 0, senders: Vec::new(), changes: 0 }
    }

    /// Returns the route to `peer`, if it was [prepared](Self::prepare) and is still valid.
    #[inline]
    pub(super) fn route_to(&self, peer: FiAddr) -> Option<&PeerRoute> {
        self.routes.get(peer.0 as usize)?.as_ref().filter(|_| self.av.removals() == self.removals)
    }

    /// Creates the route to `peer`. The outer error is the lookup's, and the inner the device's.
    #[cold]
    pub(super) fn prepare(
        &mut self,
        port: &mut DirectPort,
        peer: FiAddr,
    ) -> Result<Result<&PeerRoute, efa_device::Error>, Error> {
        self.drop_removed(port);
        let addr = self.av.lookup(peer)?;
        let slot = slot(&mut self.routes, peer);
        Ok(match slot {
            Some(peer_route) => Ok(peer_route),
            None => port.route_alloc(&addr).map(|route| &*slot.insert(PeerRoute { addr, route })),
        })
    }

    fn drop_removed(&mut self, port: &mut DirectPort) {
        let removals = self.av.removals();
        if std::mem::replace(&mut self.removals, removals) == removals {
            return;
        }
        for (index, slot) in (0..).zip(&mut self.routes) {
            let stale = slot
                .take_if(|peer_route| self.av.lookup(FiAddr(index)).ok() != Some(peer_route.addr));
            if let Some(peer_route) = stale {
                port.route_release(peer_route.route);
            }
        }
    }

    /// Returns the index of `sender`. `peer_hint` caches that index plus one.
    #[inline]
    pub(super) fn source(&mut self, sender: Sender, peer_hint: &mut u32) -> FiAddr {
        let guess = peer_hint.wrapping_sub(1);
        let changes = self.av.insertions() + self.av.removals();
        if changes == self.changes && self.senders.get(guess as usize) == Some(&Some(sender)) {
            return FiAddr(guess.into());
        }
        let source = self.lookup_source(sender, changes);
        *peer_hint = (source.0 as u32).wrapping_add(1);
        source
    }

    #[inline(never)]
    fn lookup_source(&mut self, sender: Sender, changes: u64) -> FiAddr {
        if std::mem::replace(&mut self.changes, changes) != changes {
            self.senders.clear();
        }
        let found = match sender {
            Sender { gid, qpn, connid: Some(connid) } => {
                self.av.find(&Addr { gid, qpn, connid, host: 0 })
            }
            Sender { gid, qpn, connid: None } => self.av.find_qp(&gid, qpn),
        };
        let Some(source) = found else { return FiAddr::UNKNOWN };
        *slot(&mut self.senders, source) = Some(sender);
        source
    }
}

fn slot<T>(table: &mut Vec<Option<T>>, peer: FiAddr) -> &mut Option<T> {
    let index = peer.0 as usize;
    table.resize_with(table.len().max(index + 1), || None);
    &mut table[index]
}
