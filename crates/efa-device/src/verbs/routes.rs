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
    /// How many entries only wait for their requests. Counting requests for those alone keeps it
    /// off the usual path.
    retired: usize,
    /// An address handle has lost its last user.
    pub needs_sweep: bool,
}

#[derive(Debug)]
pub struct Entry {
    pub target: Target,
    /// Its requests, once its [`Route`] is released. Until then, 0.
    awaited: usize,
}

impl Routes {
    pub fn construct(table: &Arc<AhTable>) -> Self {
        table.join();
        Self { entries: Slab::new(), table: table.clone(), retired: 0, needs_sweep: false }
    }

    pub fn add(&mut self, to: &Addr) -> Result<Route, Error> {
        let target = Target { ah: self.table.handle(to)?, qpn: to.qpn.into(), qkey: to.connid };
        Ok(Route { index: self.entries.insert(Entry { target, awaited: 0 }) as u32, is_shm: false })
    }

    #[inline(always)]
    pub fn get(&self, route: &Route) -> Option<&Entry> {
        self.entries.get(route.index as usize)
    }

    /// Ends a route that has this many requests with the adapter.
    pub fn retire(&mut self, route: &Route, requests: usize) {
        match self.entries.get_mut(route.index as usize) {
            Some(entry) if requests > 0 => {
                (entry.awaited, self.retired) = (requests, self.retired + 1)
            }
            Some(_) => self.remove(route.index),
            None => {}
        }
    }

    /// A request on this route has finished.
    #[inline(always)]
    pub fn let_go(&mut self, index: u32) {
        if self.retired > 0 {
            self.count_down(index);
        }
    }

    #[cold]
    #[inline(never)]
    fn count_down(&mut self, index: u32) {
        if let Some(entry) = self.entries.get_mut(index as usize).filter(|it| it.awaited > 0) {
            entry.awaited -= 1;
            if entry.awaited == 0 {
                self.retired -= 1;
                self.remove(index);
            }
        }
    }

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
