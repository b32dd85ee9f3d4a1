//! A protection domain's address handles: one for each remote adapter, shared by all queue pairs.
//!
//! A CQE names its sender by that handle's number (AHN), and the adapter reuses numbers. So between
//! destroying one handle and creating the next, every completion queue must be drained, or a waiting
//! packet could be credited to the wrong host. A queue pair can drain only its own. While there are
//! several queue pairs, unused handles therefore stay, unless the adapter runs out.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use efa_ibv::{Ah, Pd};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::adapter::Adapter;
use super::advice;

use crate::{Addr, Error, Gid};

#[derive(Debug)]
pub struct AhTable {
    pub adapter: Arc<Adapter>,
    pub pd: Arc<Pd>,
    /// Locked before `gids`.
    open: Mutex<OpenHandles>,
    /// The GID that each AHN last stood for. The entry outlives the handle, as CQEs may.
    gids: Mutex<FxHashMap<u16, Gid>>,
    /// Incremented before an AHN may be reused, which invalidates every cached copy of `gids`.
    epoch: AtomicU32,
}

#[derive(Debug, Default)]
struct OpenHandles {
    /// A handle is in use while there is another reference to it.
    handles: FxHashMap<Gid, Arc<Ah>>,
    qp_count: usize,
}

/// When to destroy unused handles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reclaim {
    IfOnlyQp,
    Always,
}

impl AhTable {
    pub fn construct(adapter: Arc<Adapter>, pd: Pd) -> Self {
        let (open, gids, epoch) = Default::default();
        Self { adapter, pd: Arc::new(pd), open, gids, epoch }
    }

    /// Counts a queue pair, before it can receive anything.
    pub fn qp_attach(&self) {
        lock(&self.open).qp_count += 1;
    }

    /// Stops counting a queue pair that is gone, and has dropped its handles.
    pub fn qp_detach(&self) {
        let mut open = lock(&self.open);
        open.qp_count -= 1;
        if open.qp_count == 0 {
            open.handles.retain(|_, ah| Arc::strong_count(ah) > 1);
        }
    }

    /// Returns the handle for the adapter of `to`, creating it if necessary.
    pub fn handle(&self, to: &Addr) -> Result<Arc<Ah>, Error> {
        let mut open = lock(&self.open);
        if let Some(ah) = open.handles.get(&to.gid) {
            return Ok(ah.clone());
        }
        // Locked before the handle exists, because a CQE may carry its number immediately.
        let mut gids = lock(&self.gids);
        if gids.len() > open.handles.len() {
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
        let ah = Ah::construct(&self.pd, self.adapter.gid_index, &to.gid);
        let ah = ah.map_err(|error| self.explain(to, error))?;
        if self.adapter.efa.is_some() {
            gids.insert(ah.number().map_err(Error::os("query an address handle"))?, to.gid);
        }
        Ok(open.handles.entry(to.gid).or_insert(Arc::new(ah)).clone())
    }

    /// Returns whether [`handle`](Self::handle) failed because the adapter has no more.
    pub fn has_run_out(error: &Error) -> bool {
        matches!(error, Error::Driver { source, .. }
            if Errno::from_io_error(source).is_some_and(advice::is_exhausted))
    }

    fn explain(&self, to: &Addr, error: std::io::Error) -> Error {
        if Errno::from_io_error(&error) != Some(Errno::INVAL) {
            return advice::address_handle(&self.adapter.attr, error);
        }
        let why = "the adapter refuses its GID; is it an EFA adapter in this availability zone?";
        Error::Unreachable { addr: *to, why }
    }

    /// Destroys unused handles. If there were any, `drain` must resolve the sender of every
    /// waiting CQE to a GID. No AHN is reused until it returns.
    pub fn reclaim(&self, when: Reclaim, drain: impl FnOnce()) {
        let mut open = lock(&self.open);
        let before = open.handles.len();
        if open.qp_count == 1 || when == Reclaim::Always {
            open.handles.retain(|_, ah| Arc::strong_count(ah) > 1);
        }
        if open.handles.len() < before {
            drain();
        }
    }

    /// Returns the GID that the AHN `number` stands for.
    pub fn gid(&self, number: u16) -> Option<Gid> {
        lock(&self.gids).get(&number).copied()
    }

    /// Returns a counter that changes before an AHN can come to stand for another adapter.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
