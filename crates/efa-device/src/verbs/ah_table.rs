//! A protection domain's address handles: one for each remote adapter, shared by all queue pairs.
//!
//! A completion names its sender by the number of that handle, and the adapter reuses numbers. So
//! between destroying one handle and making the next, every completion queue must be read empty, or
//! a waiting packet could be credited to the wrong host. A queue pair can do that only for its own.
//! While there are several, unused handles therefore stay, unless the adapter runs out.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::adapter::Adapter;
use super::advice;
use super::ibv::{Ah, Pd};
use crate::{Addr, Error, Gid};

#[derive(Debug)]
pub struct AhTable {
    pub adapter: Arc<Adapter>,
    pub pd: Arc<Pd>,
    /// Locked before `names`.
    live: Mutex<Live>,
    /// What each number last stood for. That outlasts the handle, as completions may.
    names: Mutex<FxHashMap<u16, Gid>>,
    epoch: AtomicU32,
}

#[derive(Debug, Default)]
struct Live {
    /// A handle is in use while there is another reference to it.
    handles: FxHashMap<Gid, Arc<Ah>>,
    qp_count: usize,
}

/// When to destroy unused handles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    IfAlone,
    Always,
}

impl AhTable {
    pub fn construct(adapter: Arc<Adapter>, pd: Pd) -> Self {
        let (live, names, epoch) = Default::default();
        Self { adapter, pd: Arc::new(pd), live, names, epoch }
    }

    /// Counts a queue pair, before it can receive anything.
    pub fn join(&self) {
        lock(&self.live).qp_count += 1;
    }

    /// Stops counting a queue pair that is gone, and has dropped its handles.
    pub fn leave(&self) {
        let mut live = lock(&self.live);
        live.qp_count -= 1;
        if live.qp_count == 0 {
            live.handles.retain(|_, ah| Arc::strong_count(ah) > 1);
        }
    }

    /// The handle for the adapter of `to`.
    pub fn handle(&self, to: &Addr) -> Result<Arc<Ah>, Error> {
        let mut live = lock(&self.live);
        if let Some(ah) = live.handles.get(&to.gid) {
            return Ok(ah.clone());
        }
        // Held from before the handle exists, since a packet may bear its number at once.
        let mut names = lock(&self.names);
        if names.len() > live.handles.len() {
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
        let ah = Ah::construct(&self.pd, self.adapter.gid_index, &to.gid);
        let ah = ah.map_err(|error| self.refusal(to, error))?;
        if self.adapter.efa.is_some() {
            names.insert(ah.number().map_err(Error::os("query an address handle"))?, to.gid);
        }
        Ok(live.handles.entry(to.gid).or_insert(Arc::new(ah)).clone())
    }

    /// Whether [`handle`](Self::handle) failed because the adapter has no more.
    pub fn has_run_out(error: &Error) -> bool {
        matches!(error, Error::Driver { source, .. }
            if Errno::from_io_error(source).is_some_and(advice::is_exhausted))
    }

    fn refusal(&self, to: &Addr, error: std::io::Error) -> Error {
        if Errno::from_io_error(&error) != Some(Errno::INVAL) {
            return advice::address_handle(&self.adapter.attr, error);
        }
        let why = "the adapter refuses its GID; is it an EFA adapter in this availability zone?";
        Error::Unreachable { addr: *to, why }
    }

    /// Destroys unused handles. If there were any, `drain` must name the sender of every waiting
    /// completion; no number is reused until it returns.
    pub fn sweep(&self, when: Sweep, drain: impl FnOnce()) {
        let mut live = lock(&self.live);
        let before = live.handles.len();
        if live.qp_count == 1 || when == Sweep::Always {
            live.handles.retain(|_, ah| Arc::strong_count(ah) > 1);
        }
        if live.handles.len() < before {
            drain();
        }
    }

    /// The adapter that `number` stands for.
    pub fn name(&self, number: u16) -> Option<Gid> {
        lock(&self.names).get(&number).copied()
    }

    /// It changes before a number can come to stand for another adapter.
    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
