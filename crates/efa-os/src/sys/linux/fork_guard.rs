//! Keeping registered pages with the parent of a `fork`, on a kernel before 5.13.
//!
//! Such a kernel shares them copy-on-write, and whoever writes first gets a new page. If that is
//! the parent, its adapter keeps using the child's page. So the pages are marked `MADV_DONTFORK`,
//! and the child gets copies, as from a later kernel. A process that never forks pays nothing.

mod copies;
mod fault_handler;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use self::fault_handler::FaultHandler;
use super::fork;

type Release = Weak<dyn Fn() + Send + Sync>;

type Forking = (Option<FaultHandler>, MutexGuard<'static, Guards>);

struct Guards {
    ranges: BTreeMap<u64, Range<usize>>,
    releases: Vec<Release>,
}

static g_guards: Mutex<Guards> =
    Mutex::new(Guards { ranges: BTreeMap::new(), releases: Vec::new() });
static g_is_hooked: OnceLock<bool> = OnceLock::new();

thread_local! {
    /// Holds the lock across a `fork`. A destructor here would keep the library loaded.
    static g_forking: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) };
}

/// Keeps the pages of a range with this process across `fork`. It must be created before the range
/// is registered, and dropped after it is deregistered.
#[derive(Debug)]
pub struct ForkGuard(u64);

impl ForkGuard {
    /// Makes every later `fork` honour the guards.
    ///
    /// # Errors
    /// `pthread_atfork` is out of memory.
    pub fn enable() -> io::Result<()> {
        // SAFETY: `before_fork` takes the one lock that `in_child` needs.
        unsafe {
            fork::register_once(&g_is_hooked, [Some(before_fork), Some(in_parent), Some(in_child)])
        }
    }

    /// Guards `range`. Returns `None` unless guards are [enabled](Self::enable).
    pub fn construct(range: Range<usize>) -> Option<Self> {
        static g_next: AtomicU64 = AtomicU64::new(0);
        let id = is_enabled().then(|| g_next.fetch_add(1, Relaxed))?;
        lock().ranges.insert(id, range);
        Some(Self(id))
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        lock().ranges.remove(&self.0);
    }
}

/// Has `release` called before each `fork`, to drop registrations that are only cached.
pub(super) fn call_before_fork(release: Release) {
    if is_enabled() {
        let mut guards = lock();
        guards.releases.retain(|release| release.strong_count() > 0);
        guards.releases.push(release);
    }
}

fn is_enabled() -> bool {
    g_is_hooked.get() == Some(&true)
}

fn lock() -> MutexGuard<'static, Guards> {
    g_guards.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let releases = lock().releases.clone();
    releases.into_iter().filter_map(|release| release.upgrade()).for_each(|release| release());
    let guards = lock();
    let pieces = copies::plan(guards.ranges.values().cloned().collect());
    let fault_handler = (!pieces.is_empty()).then(FaultHandler::construct);
    g_forking.set(Some(ManuallyDrop::new((fault_handler, guards))));
    // SAFETY: this thread holds `g_guards` until `in_parent` or `in_child` has run, so no other
    // thread is inside a `fork`.
    unsafe { copies::prepare(pieces) };
}

extern "C" fn in_parent() {
    // SAFETY: `pthread_atfork` runs this in the parent, after `before_fork` has called `prepare`.
    unsafe { copies::discard() };
    drop(g_forking.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    // SAFETY: `pthread_atfork` runs this in the child, after `before_fork` has called `prepare`.
    unsafe { copies::put_in_place() };
    if let Some((_fault_handler, mut guards)) = g_forking.take().map(ManuallyDrop::into_inner) {
        guards.ranges.clear();
        guards.releases.clear();
    }
}
