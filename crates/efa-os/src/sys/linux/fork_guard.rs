//! Keeping registered pages with the parent of a `fork`, on a kernel before 5.13.
//!
//! Such a kernel shares them with the child, and whoever writes first gets a new page. If that is
//! the parent, its adapter is left with the child's. So they are kept out of the `fork`, and the
//! child is given copies, as a later kernel would give it. A process that never forks pays nothing.

mod copies;
mod rescue;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use self::rescue::Rescue;
use super::fork::on_fork;

type Release = Weak<dyn Fn() + Send + Sync>;

type Forking = (Option<Rescue>, MutexGuard<'static, Pins>);

struct Pins {
    ranges: BTreeMap<u64, Range<usize>>,
    releases: Vec<Release>,
}

static g_pins: Mutex<Pins> = Mutex::new(Pins { ranges: BTreeMap::new(), releases: Vec::new() });
static g_is_hooked: OnceLock<bool> = OnceLock::new();

thread_local! {
    /// From just before a `fork` until just after. A destructor would keep the library loaded.
    static g_forking: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) };
}

/// A range whose pages stay this process's, from before it is registered until after.
#[derive(Debug)]
pub struct ForkGuard(u64);

impl ForkGuard {
    /// Has each `fork` from now on look after the pins.
    pub fn enable() -> io::Result<()> {
        // SAFETY: the one lock that `in_child` needs is taken before the fork.
        let hook = || unsafe { on_fork(before_fork, Some(in_parent), Some(in_child)) }.is_ok();
        g_is_hooked.get_or_init(hook).then_some(()).ok_or(io::ErrorKind::OutOfMemory.into())
    }

    /// `None` unless [enabled](Self::enable).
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

/// Has `release` drop the pins that are only kept for later.
pub(super) fn call_before_fork(release: Release) {
    if is_enabled() {
        let mut pins = lock();
        pins.releases.retain(|release| release.strong_count() > 0);
        pins.releases.push(release);
    }
}

fn is_enabled() -> bool {
    g_is_hooked.get() == Some(&true)
}

fn lock() -> MutexGuard<'static, Pins> {
    g_pins.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    let releases = lock().releases.clone();
    releases.into_iter().filter_map(|release| release.upgrade()).for_each(|release| release());
    let pins = lock();
    let pieces = copies::plan(pins.ranges.values().cloned().collect());
    let rescue = (!pieces.is_empty()).then(Rescue::construct);
    g_forking.set(Some(ManuallyDrop::new((rescue, pins))));
    // SAFETY: the lock is held until one of the two handlers below has run.
    unsafe { copies::prepare(pieces) };
}

extern "C" fn in_parent() {
    // SAFETY: it follows `prepare`.
    unsafe { copies::discard() };
    drop(g_forking.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    // SAFETY: it follows `prepare` and the fork.
    unsafe { copies::put_in_place() };
    if let Some((_rescue, mut pins)) = g_forking.take().map(ManuallyDrop::into_inner) {
        pins.ranges.clear();
        pins.releases.clear();
    }
}
