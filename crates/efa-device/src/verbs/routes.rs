//! A queue pair's routes. Each holds its address handle until its last request has completed.

use std::sync::Arc;

use slab::Slab;

use super::ah_table::AhTable;
use super::ibv::Target;
use crate::{Addr, Error, Route};

#[derive(Debug)]
pub struct Routes {
    entries: Slab<Entry>,
    pub table: Arc<AhTable>,
    /// An address handle has lost its last user.
    pub needs_sweep: bool,
}

#[derive(Debug)]
pub struct Entry {
    pub target: Target,
    /// Its requests, and one for the [`Route`].
    pub users: u32,
}

impl Routes {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        table.join();
        Self { entries: Slab::new(), table: table.clone(), needs_sweep: false }
    }

    pub fn add(&mut self, to: &Addr) -> Result<Route, Error> {
        let target = Target { ah: self.table.handle(to)?, qpn: to.qpn.into(), qkey: to.connid };
        Ok(Route { index: self.entries.insert(Entry { target, users: 1 }) as u32, is_shm: false })
    }

    #[inline(always)]
    pub fn get(&mut self, route: &Route) -> Option<&mut Entry> {
        self.entries.get_mut(route.index as usize)
    }

    /// Counts one user less.
    #[inline(always)]
    pub fn let_go(&mut self, index: u32) {
        if let Some(entry) = self.entries.get_mut(index as usize) {
            entry.users -= 1;
            if entry.users == 0 {
                self.remove(index);
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn remove(&mut self, index: u32) {
        let ah = self.entries.remove(index as usize).target.ah;
        // This reference, and the table's.
        self.needs_sweep |= Arc::strong_count(&ah) <= 2;
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        self.entries.clear();
        self.table.leave();
    }
}
