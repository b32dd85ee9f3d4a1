//! From what a completion says of its sender to an [`Origin`], with two array lookups.

use std::sync::Arc;

use super::ah_table::AhTable;
use crate::{Gid, Origin};

/// An adapter has about this many queue pairs, which differ in the low bits of their numbers.
const MEMOS: usize = 256;

/// The adapter that a packet came from.
#[derive(Clone, Copy, Debug)]
pub enum Sender {
    /// The number of our address handle for it.
    Numbered(u16),
    Named(Gid),
}

#[derive(Debug)]
pub struct Senders {
    /// By the number of the address handle, as of `epoch`.
    hosts: Vec<Option<Box<Host>>>,
    epoch: u32,
    table: Arc<AhTable>,
    /// What the origin of a sender without a number borrows.
    stranger: (Gid, u32),
}

#[derive(Debug)]
struct Host {
    gid: Gid,
    /// Each with the queue pair that it was left for.
    memos: [(u16, u32); MEMOS],
}

impl Host {
    #[inline(always)]
    fn origin(&mut self, qpn: u16) -> Origin<'_> {
        let peer_hint = &mut self.memos[usize::from(qpn) % MEMOS];
        if peer_hint.0 != qpn {
            *peer_hint = (qpn, 0);
        }
        Origin { gid: &self.gid, qpn, connid: None, peer_hint: &mut peer_hint.1 }
    }
}

impl Senders {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        let (epoch, table) = (table.epoch(), table.clone());
        Self { hosts: Vec::new(), epoch, table, stranger: Default::default() }
    }

    /// The origin of a sender whose number [`origin`](Self::origin) has met, and is still good.
    #[inline(always)]
    pub fn known(&mut self, number: u16, qpn: u16) -> Option<Origin<'_>> {
        let is_current = self.epoch == self.table.epoch();
        let host =
            self.hosts.get_mut(usize::from(number)).filter(|_| is_current)?.as_deref_mut()?;
        Some(host.origin(qpn))
    }

    pub fn origin(&mut self, sender: Sender, qpn: u16) -> Origin<'_> {
        match sender {
            Sender::Numbered(number) => {
                if self.known(number, qpn).is_none() {
                    self.learn(number);
                }
                if let Some(Some(host)) = self.hosts.get_mut(usize::from(number)) {
                    return host.origin(qpn);
                }
            }
            Sender::Named(gid) => self.stranger = (gid, 0),
        }
        Origin { gid: &self.stranger.0, qpn, connid: None, peer_hint: &mut self.stranger.1 }
    }

    /// A form of `sender` that stays right when numbers are reused.
    pub fn by_name(&self, sender: Sender) -> Sender {
        match sender {
            Sender::Numbered(number) => Sender::Named(self.table.name(number).unwrap_or_default()),
            named => named,
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, number: u16) {
        let epoch = self.table.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.hosts.clear();
        }
        let Some(gid) = self.table.name(number) else {
            return self.stranger = Default::default();
        };
        let index = usize::from(number);
        self.hosts.resize_with(self.hosts.len().max(index + 1), || None);
        self.hosts[index] = Some(Box::new(Host { gid, memos: [(0, 0); MEMOS] }));
    }
}
