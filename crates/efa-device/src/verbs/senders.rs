//! A cache that turns the sender in a CQE into an [`Origin`] with two array lookups. The table's
//! *epoch* changes when an address handle number (AHN) may be reused.

use std::sync::Arc;

use super::ah_table::AhTable;
use crate::{Gid, Origin};

/// An adapter has about this many queue pairs, which differ in the low bits of their numbers.
const HINTS: usize = 256;

/// The adapter that a packet came from.
#[derive(Clone, Copy, Debug)]
pub enum Sender {
    /// The number of our address handle for that adapter.
    Ahn(u16),
    Gid(Gid),
}

#[derive(Debug)]
pub struct Senders {
    /// Indexed by AHN, and valid while the table's epoch is `epoch`.
    hosts: Vec<Option<Box<Host>>>,
    epoch: u32,
    table: Arc<AhTable>,
    /// The GID and the peer hint that the `Origin` of a sender without an AHN borrows.
    unknown: (Gid, u32),
}

#[derive(Debug)]
struct Host {
    gid: Gid,
    /// Each [`Origin::peer_hint`], with the queue pair number that it belongs to.
    hints: [(u16, u32); HINTS],
}

impl Host {
    #[inline]
    fn origin(&mut self, qpn: u16) -> Origin<'_> {
        let peer_hint = &mut self.hints[usize::from(qpn) % HINTS];
        if peer_hint.0 != qpn {
            *peer_hint = (qpn, 0);
        }
        Origin { gid: &self.gid, qpn, connid: None, peer_hint: &mut peer_hint.1 }
    }
}

impl Senders {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        let (epoch, table) = (table.epoch(), table.clone());
        Self { hosts: Vec::new(), epoch, table, unknown: Default::default() }
    }

    /// Returns the origin if [`origin`](Self::origin) has cached the AHN and it is still valid.
    #[inline]
    pub fn cached(&mut self, ahn: u16, qpn: u16) -> Option<Origin<'_>> {
        let is_current = self.epoch == self.table.epoch();
        let host = self.hosts.get_mut(usize::from(ahn)).filter(|_| is_current)?.as_deref_mut()?;
        Some(host.origin(qpn))
    }

    pub fn origin(&mut self, sender: Sender, qpn: u16) -> Origin<'_> {
        match sender {
            Sender::Ahn(ahn) => {
                if self.cached(ahn, qpn).is_none() {
                    self.load(ahn);
                }
                if let Some(Some(host)) = self.hosts.get_mut(usize::from(ahn)) {
                    return host.origin(qpn);
                }
            }
            Sender::Gid(gid) => self.unknown = (gid, 0),
        }
        Origin { gid: &self.unknown.0, qpn, connid: None, peer_hint: &mut self.unknown.1 }
    }

    /// Returns a form of `sender` that stays correct when AHNs are reused.
    pub fn by_gid(&self, sender: Sender) -> Sender {
        match sender {
            Sender::Ahn(ahn) => Sender::Gid(self.table.gid(ahn).unwrap_or_default()),
            gid => gid,
        }
    }

    #[cold]
    #[inline(never)]
    fn load(&mut self, ahn: u16) {
        let epoch = self.table.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.hosts.clear();
        }
        let Some(gid) = self.table.gid(ahn) else {
            return self.unknown = Default::default();
        };
        let index = usize::from(ahn);
        self.hosts.resize_with(self.hosts.len().max(index + 1), || None);
        self.hosts[index] = Some(Box::new(Host { gid, hints: [(0, 0); HINTS] }));
    }
}
