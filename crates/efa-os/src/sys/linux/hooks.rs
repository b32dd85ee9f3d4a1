//! Detecting unmapped memory where there is no userfaultfd, by patching libc.
//!
//! Each system call instruction with which libc or the dynamic loader maps, unmaps or discards
//! memory is redirected to a trampoline that records the call in the [`call_log`]. That covers
//! libc's internal calls and its `syscall` function, which is where the hooks of Open MPI, UCX and
//! libfabric end. All other code of the process is scanned for such instructions, and if it has
//! one, the hooks are not trusted. The scan is repeated whenever code is mapped or changed.

mod call_log;
mod code;
mod patch;
mod self_test;

cfg_select! {
    target_arch = "x86_64" => { mod x86_64; use x86_64 as arch; }
    target_arch = "aarch64" => { mod aarch64; use aarch64 as arch; }
    _ => { mod other; use other as arch; }
}

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError, TryLockError};
use std::time::Duration;

pub(super) use self::call_log::{drain, record_heap_end};
use self::code::Code;
use super::fork;
use super::thread::hold_library;
use crate::host::now;

/// A program may keep generating code, so a scan is followed by a pause this many times as long.
const BACKOFF_FACTOR: u32 = 10;
/// The longest such pause. Only the first scan of a file is slow.
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// One round patches and the next finds nothing left, unless another library is patching too.
const MAX_ROUNDS: usize = 5;

static g_state: Mutex<State> =
    Mutex::new(State { code: Code::new(), failure: None, next_scan: Duration::ZERO });
/// The latest [`Epoch`] in which every call was known to reach the log.
static g_checked: AtomicU64 = AtomicU64::new(u64::MAX);
/// Set in a forked child if a thread of the parent held `g_state` at the `fork`.
static g_is_lock_orphaned: AtomicBool = AtomicBool::new(false);

struct State {
    code: Code,
    failure: Option<(Epoch, String)>,
    next_scan: Duration,
}

/// A period during which no code was mapped or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch(u64);

impl Epoch {
    fn now() -> Self {
        Self(call_log::code_changes())
    }

    pub(super) fn is_current(self) -> bool {
        self == Self::now()
    }
}

/// Installs the hooks, unless they are installed. They and this library are never unloaded.
pub(super) fn install() -> io::Result<()> {
    static g_is_fork_safe: OnceLock<bool> = OnceLock::new();
    if g_is_fork_safe.get().is_none() {
        _ = hold_library();
    }
    // SAFETY: `in_child` only tries its lock, and never waits for it.
    unsafe { fork::register_once(&g_is_fork_safe, [None, None, Some(in_child)]) }?;
    check_unless(|_| false).map(drop)
}

/// Returns an epoch during which the log misses no call.
pub(super) fn check() -> io::Result<Epoch> {
    check_unless(|state| now() < state.next_scan)
}

fn check_unless(is_too_soon: impl Fn(&State) -> bool) -> io::Result<Epoch> {
    let checked = || Some(Epoch(g_checked.load(SeqCst))).filter(|epoch| epoch.is_current());
    if let Some(epoch) = checked() {
        return Ok(epoch);
    } else if g_is_lock_orphaned.load(SeqCst) {
        return Err(io::Error::other("this process was forked while libc was being patched"));
    }
    let mut state = g_state.lock().unwrap_or_else(PoisonError::into_inner);
    match (checked(), &state.failure) {
        (Some(epoch), _) => Ok(epoch),
        (_, Some((epoch, why))) if epoch.is_current() => Err(io::Error::other(why.clone())),
        _ if is_too_soon(&state) => Err(io::Error::other("the program's code has just changed")),
        _ => state.rescan(),
    }
}

impl State {
    fn rescan(&mut self) -> io::Result<Epoch> {
        let start = now();
        let result = self.patch_all();
        self.next_scan = now() + MAX_BACKOFF.min((now() - start) * BACKOFF_FACTOR);
        let had_worked = self.failure.is_none() && g_checked.load(SeqCst) != u64::MAX;
        self.failure = result.as_ref().err().map(|why| (Epoch::now(), why.to_string()));
        match &result {
            Ok(epoch) => g_checked.store(epoch.0, SeqCst),
            Err(why) if had_worked => tracing::warn!("the registration cache is now off: {why}"),
            Err(_) => {}
        }
        result
    }

    fn patch_all(&mut self) -> io::Result<Epoch> {
        for _ in 0..MAX_ROUNDS {
            let epoch = Epoch::now();
            let sites = self.code.scan()?;
            if sites.is_empty() {
                self.code.check_brk_and_loader()?;
                return self_test::run().map(|()| epoch);
            }
            sites.iter().try_for_each(|site| self.code.patch(site))?;
        }
        Err(io::Error::other("something keeps undoing the hooks in libc"))
    }
}

extern "C" fn in_child() {
    call_log::forget_writers();
    g_is_lock_orphaned.store(matches!(g_state.try_lock(), Err(TryLockError::WouldBlock)), SeqCst);
}
