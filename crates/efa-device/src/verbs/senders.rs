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

impl Senders {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        let (epoch, table) = (table.epoch(), table.clone());
        Self { hosts: Vec::new(), epoch, table, stranger: Default::default() }
    }

    #[inline(always)]
    pub fn origin(&mut self, sender: Sender, qpn: u16) -> Origin<'_> {
        let host = match sender {
            Sender::Numbered(number) => {
                let is_known = matches!(self.hosts.get(usize::from(number)), Some(Some(_)));
                if !is_known || self.epoch != self.table.epoch() {
                    self.learn(number);
                }
                self.hosts.get_mut(usize::from(number)).and_then(Option::as_deref_mut)
            }
            Sender::Named(gid) => {
                self.stranger = (gid, 0);
                None
            }
        };
        let Some(host) = host else {
            return Origin { gid: &self.stranger.0, qpn, connid: None, memo: &mut self.stranger.1 };
        };
        let memo = &mut host.memos[usize::from(qpn) % MEMOS];
        if memo.0 != qpn {
            *memo = (qpn, 0);
        }
        Origin { gid: &host.gid, qpn, connid: None, memo: &mut memo.1 }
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
