//! Ends registrations that no lookup may come to end.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use efa_os::memory::MemoryMonitor;
use efa_os::process::Ticker;

use super::{Kept, State};

/// How long unmapped pages may stay in use because they are registered.
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Sweeper {
    _ticker: Option<Ticker>,
    _before_fork: Arc<dyn Fn() + Send + Sync>,
}

impl Sweeper {
    pub(super) fn construct(state: &Arc<Mutex<State>>, watch: &Arc<MemoryMonitor>) -> Self {
        let shared = state.clone();
        let before_fork: Arc<dyn Fn() + Send + Sync> = Arc::new(move || {
            let mut state = shared.lock().unwrap_or_else(PoisonError::into_inner);
            state.table.evict(usize::MAX, Kept::is_idle);
        });
        watch.before_fork(Arc::downgrade(&before_fork));
        let (state, watch) = (state.clone(), watch.clone());
        let sweep = move || {
            state.lock().unwrap_or_else(PoisonError::into_inner).forget_unmapped(&watch);
        };
        let warn = |error: &_| tracing::warn!("unmapped pages may stay registered: {error}");
        let ticker = Ticker::construct(c"efa-mr-cache", INTERVAL, sweep).inspect_err(warn).ok();
        Self { _ticker: ticker, _before_fork: before_fork }
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Sweeper").finish_non_exhaustive()
    }
}
