//! A queue pair's routes. Each holds its address handle until its last work request has completed.

use std::sync::Arc;

use efa_ibv::Dest;
use slab::Slab;

use super::ah_table::AhTable;
use crate::{Addr, Error, Route};

#[derive(Debug)]
pub struct Routes {
    /// Indexed by [`Route::index`].
    pub entries: Slab<Entry>,
    pub table: Arc<AhTable>,
    /// How many routes are released but still have work requests. Only their completions are
    /// counted, which keeps counting off the fast path.
    pub retired: usize,
    /// An address handle has lost its last route.
    pub has_unused_ah: bool,
}

#[derive(Debug)]
pub struct Entry {
    pub dest: Dest,
    /// The number of outstanding work requests once the route is released, and 0 before that.
    outstanding: usize,
}

impl Routes {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        table.qp_attach();
        Self { entries: Slab::new(), table: table.clone(), retired: 0, has_unused_ah: false }
    }

    pub fn add(&mut self, to: &Addr) -> Result<Route, Error> {
        let dest = Dest::new(self.table.handle(to)?, to.qpn, to.connid);
        let index = self.entries.insert(Entry { dest, outstanding: 0 }) as u32;
        Ok(Route { index, is_shm: false })
    }

    /// Removes a route once its `outstanding` work requests have completed.
    pub fn retire(&mut self, route: &Route, outstanding: usize) {
        match self.entries.get_mut(route.index as usize) {
            Some(entry) if outstanding > 0 => {
                (entry.outstanding, self.retired) = (outstanding, self.retired + 1)
            }
            Some(_) => self.remove(route.index),
            None => {}
        }
    }

    /// Counts a completed work request on the route at `index`, if that route is retired.
    #[cold]
    #[inline(never)]
    pub fn count_completion(&mut self, index: u32) {
        if let Some(entry) = self.entries.get_mut(index as usize).filter(|it| it.outstanding > 0) {
            entry.outstanding -= 1;
            if entry.outstanding == 0 {
                self.retired -= 1;
                self.remove(index);
            }
        }
    }

    fn remove(&mut self, index: u32) {
        let dest = self.entries.remove(index as usize).dest;
        // An unused handle has two references: this one and the table's.
        self.has_unused_ah |= Arc::strong_count(dest.ah()) <= 2;
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        self.entries.clear();
        self.table.qp_detach();
    }
}
