//! The registration cache, for buffers that are posted without a descriptor.
//!
//! A registration pins the pages that were mapped when it was made, so it is reused only if the
//! [`MemoryMonitor`] confirms that they still are. Without a monitor nothing is cached.

mod table;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Duration;

use efa_device::{Access, Device, Error, Memory, Registration};
use efa_os::memory::{Cursor, MemoryMonitor, MonitoredRange};
use efa_os::process::Ticker;

use self::table::Table;
use crate::Settings;

/// The cache's size, unless a setting or `RLIMIT_MEMLOCK` says otherwise.
const DEFAULT_BYTES: usize = 2 << 30;
/// How many ranges that cannot be monitored are remembered, because finding that out is slow.
const MAX_UNMONITORABLE: usize = 16;
/// How long such a range is remembered. Nothing reports when other memory replaces it.
const UNMONITORABLE_FOR: Duration = Duration::from_secs(1);

/// How long a stale registration may keep unmapped pages pinned.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

/// The registration cache of one domain.
#[derive(Debug)]
pub(crate) struct MrCache {
    /// Declared first, so that its thread stops before the state that it uses is dropped.
    background: OnceLock<Background>,
    state: Arc<Mutex<State>>,
    /// Created at first use: most programs never need its thread or its libc hooks. `None` means
    /// that the cache is off.
    monitor: OnceLock<Option<Arc<MemoryMonitor>>>,
}

#[derive(Debug)]
struct State {
    table: Table<Cached>,
    cursor: Cursor,
    unmonitorable: Vec<(Range<usize>, Duration)>,
}

/// A cache entry. Operations share the registration, so it can outlive its eviction.
#[derive(Debug)]
struct Cached {
    registration: Arc<Registration>,
    monitored: MonitoredRange,
}

/// The cleanup thread and the `fork` handler. Both stop when this is dropped.
struct Background {
    _thread: Option<Ticker>,
    _before_fork: Arc<dyn Fn() + Send + Sync>,
}

impl std::fmt::Debug for Background {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Background")
    }
}

impl MrCache {
    pub(crate) fn construct(device: &dyn Device, settings: &Settings) -> Self {
        // Only half of the lockable memory, so that queues can still grow.
        let default = || {
            efa_os::memory::lockable_bytes().map_or(DEFAULT_BYTES, |all| DEFAULT_BYTES.min(all / 2))
        };
        let bytes = settings.mr_max_cached_size.unwrap_or_else(default);
        let (table, cursor) = (Table::new(settings.mr_max_cached_count, bytes), Cursor::default());
        let is_enabled = settings.mr_cache_enable && device.gains_from_caching();
        Self {
            state: Arc::new(Mutex::new(State { table, cursor, unmonitorable: Vec::new() })),
            monitor: if is_enabled { OnceLock::new() } else { OnceLock::from(None) },
            background: OnceLock::new(),
        }
    }

    /// Finds or adds a registration that covers `memory` with its access. `None` if uncacheable.
    ///
    /// The registration, and its access, may outlast the mapping of the memory.
    pub(crate) fn get(
        &self,
        device: &dyn Device,
        memory: Memory,
    ) -> Result<Option<Arc<Registration>>, Error> {
        let (range, access) = (memory.range(), memory.access());
        let monitor = self.monitor.get_or_init(monitor).as_ref();
        // In a forked child, the lock may be held by a thread that does not exist.
        let Some(monitor) = monitor.filter(|monitor| monitor.is_live()) else { return Ok(None) };
        let mut state = lock(&self.state);
        if let Some(registration) = state.find(monitor, &range, access) {
            return Ok(Some(registration));
        }
        if !state.table.has_room_for(range.len()) || state.is_unmonitorable(&range) {
            return Ok(None);
        }
        // Unlocked so that other threads' hits do not wait. They cannot consume an unmap event for
        // this range meanwhile, because its operation keeps it mapped.
        drop(state);
        let monitored = match monitor.add(&range) {
            Ok(monitored) => monitored,
            Err(error) => {
                tracing::debug!("not keeping the registration of {range:#x?}: {error}");
                lock(&self.state).mark_unmonitorable(range);
                return Ok(None);
            }
        };
        let registration = Arc::new(self.register(device, memory)?);
        self.background.get_or_init(|| self.start_background(monitor));
        let cached = Cached { registration: registration.clone(), monitored };
        lock(&self.state).table.insert(range, access, cached);
        Ok(Some(registration))
    }

    /// Registers `memory` without caching it. At the device's limit, idle entries are evicted.
    pub(crate) fn register(
        &self,
        device: &dyn Device,
        memory: Memory,
    ) -> Result<Registration, Error> {
        loop {
            match device.register(memory) {
                Err(error) if error.is_shortage() && self.evict(memory.range().len()) => {}
                result => return result,
            }
        }
    }

    /// Evicts stale entries, or else idle ones of about `bytes`. Returns whether there were any.
    fn evict(&self, bytes: usize) -> bool {
        let Some(monitor) = self.monitor.get().and_then(Option::as_ref) else { return false };
        monitor.is_live() && {
            let mut state = lock(&self.state);
            state.remove_unmapped(monitor) || state.table.evict(bytes, Cached::is_idle)
        }
    }

    /// Arranges to drop idle registrations before a `fork`, and stale ones without a lookup.
    fn start_background(&self, monitor: &Arc<MemoryMonitor>) -> Background {
        let state = self.state.clone();
        let before_fork: Arc<dyn Fn() + Send + Sync> =
            Arc::new(move || _ = lock(&state).table.evict(usize::MAX, Cached::is_idle));
        monitor.before_fork(Arc::downgrade(&before_fork));
        let (state, monitor) = (self.state.clone(), monitor.clone());
        let clean = move || _ = lock(&state).remove_unmapped(&monitor);
        let warn = |error: &_| tracing::warn!("unmapped pages may stay registered: {error}");
        let thread = Ticker::construct(c"efa-mr-cache", CLEANUP_INTERVAL, clean).inspect_err(warn);
        Background { _thread: thread.ok(), _before_fork: before_fork }
    }
}

/// Freeing memory under this lock cannot deadlock: the thread that reports unmapping takes none.
fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn monitor() -> Option<Arc<MemoryMonitor>> {
    static g_warned: Once = Once::new();
    let warn = |error: &_| {
        g_warned.call_once(|| {
            tracing::warn!(
                "the registration cache is off, so each long message without a descriptor is \
                 registered anew: nothing can report unmapped memory here: {error}"
            );
        });
    };
    MemoryMonitor::construct().inspect_err(warn).ok().map(Arc::new)
}

impl Cached {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.registration) == 1
    }
}

impl State {
    fn find(
        &mut self,
        monitor: &MemoryMonitor,
        range: &Range<usize>,
        access: Access,
    ) -> Option<Arc<Registration>> {
        let found = self.table.find(range, access);
        let mut found =
            found.map(|cached| (cached.registration.clone(), monitor.confirms(&cached.monitored)));
        // Drained after `confirms`, so that every unmap before the confirmation has been reported.
        if self.remove_unmapped(monitor) {
            let now = self.table.find(range, access).map(|cached| &cached.registration);
            found.take_if(|(found, _)| !now.is_some_and(|now| Arc::ptr_eq(now, found)));
        }
        let (registration, is_confirmed) = found?;
        if !is_confirmed {
            self.table.remove(range);
        }
        is_confirmed.then_some(registration)
    }

    /// Removes the entries whose memory was unmapped, and returns whether there were any.
    fn remove_unmapped(&mut self, monitor: &MemoryMonitor) -> bool {
        let mut has_changed = false;
        monitor.drain(&mut self.cursor, |gone| has_changed |= self.table.remove(&gone));
        has_changed
    }

    fn is_unmonitorable(&mut self, range: &Range<usize>) -> bool {
        self.unmonitorable.retain(|(_, until)| efa_os::host::now() < *until);
        self.unmonitorable.iter().any(|(known, _)| known == range)
    }

    fn mark_unmonitorable(&mut self, range: Range<usize>) {
        if self.unmonitorable.len() < MAX_UNMONITORABLE {
            self.unmonitorable.push((range, efa_os::host::now() + UNMONITORABLE_FOR));
        }
    }
}
