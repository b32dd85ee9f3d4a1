//! Learning of unmapped memory where there is no userfaultfd.
//!
//! Each instruction with which libc or the dynamic loader asks the kernel to map, unmap or discard
//! memory is led through a routine that notes the call in the [`call_log`]. That takes in libc's
//! calls to itself and its `syscall` function, which is where the hooks of Open MPI, UCX and
//! libfabric end. All other code of the process is searched for such instructions, and if it has
//! one, nothing is trusted. The search is repeated whenever code is mapped or changed.

mod call_log;
mod code;
mod patch;
mod trial;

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

pub(super) use self::call_log::{drain, note_heap};
use self::code::Code;
use super::fork::on_fork;
use super::thread::hold_library;
use crate::host::{now};

/// A program may keep making code, so a search is followed by a rest this many times as long...
const REST: u32 = 10;
/// ...or by this, since only the first search of a file is long.
const MAX_REST: Duration = Duration::from_secs(1);
/// One to patch and one to find nothing left, unless another thread patches too.
const MAX_ROUNDS: usize = 5;

static g_state: Mutex<State> =
    Mutex::new(State { code: Code::new(), refusal: None, rests_until: Duration::ZERO });
/// The latest [`Epoch`] in which every call was known to reach the log.
static g_checked: AtomicU64 = AtomicU64::new(u64::MAX);
/// A `fork` has left the lock with a thread that this process lacks.
static g_is_lost: AtomicBool = AtomicBool::new(false);

struct State {
    code: Code,
    refusal: Option<(Epoch, String)>,
    rests_until: Duration,
}

/// A time during which no code was mapped or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch(u64);

impl Epoch {
    fn now() -> Self {
        Self(call_log::code_changes())
    }

    pub(super) fn lasts(self) -> bool {
        self == Self::now()
    }
}

/// Sets the hooks, unless they are set. They stay for good, and so does this library.
pub(super) fn install() -> io::Result<()> {
    static g_is_fork_safe: OnceLock<bool> = OnceLock::new();
    extern "C" fn nothing() {}
    let prepare = || {
        _ = hold_library();
        // SAFETY: `in_child` waits for no lock.
        unsafe { on_fork(nothing, None, Some(in_child)) }.is_ok()
    };
    if !g_is_fork_safe.get_or_init(prepare) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    check_unless(|_| false).map(drop)
}

/// An epoch, until whose end the log misses nothing.
pub(super) fn check() -> io::Result<Epoch> {
    check_unless(|state| now() < state.rests_until)
}

fn check_unless(is_too_soon: impl Fn(&State) -> bool) -> io::Result<Epoch> {
    let checked = || Some(Epoch(g_checked.load(SeqCst))).filter(|epoch| epoch.lasts());
    if let Some(epoch) = checked() {
        return Ok(epoch);
    } else if g_is_lost.load(SeqCst) {
        return Err(io::Error::other("this process was forked while libc was being patched"));
    }
    let mut state = g_state.lock().unwrap_or_else(PoisonError::into_inner);
    match (checked(), &state.refusal) {
        (Some(epoch), _) => Ok(epoch),
        (_, Some((epoch, why))) if epoch.lasts() => Err(io::Error::other(why.clone())),
        _ if is_too_soon(&state) => Err(io::Error::other("the program's code has just changed")),
        _ => state.renew(),
    }
}

impl State {
    fn renew(&mut self) -> io::Result<Epoch> {
        let start = now();
        let result = self.cover();
        self.rests_until = now() + MAX_REST.min((now() - start) * REST);
        let had_worked = self.refusal.is_none() && g_checked.load(SeqCst) != u64::MAX;
        self.refusal = result.as_ref().err().map(|why| (Epoch::now(), why.to_string()));
        match &result {
            Ok(epoch) => g_checked.store(epoch.0, SeqCst),
            Err(why) if had_worked => tracing::warn!("the registration cache is now off: {why}"),
            Err(_) => {}
        }
        result
    }

    fn cover(&mut self) -> io::Result<Epoch> {
        for _ in 0..MAX_ROUNDS {
            let epoch = Epoch::now();
            let sites = self.code.search()?;
            if sites.is_empty() {
                self.code.check_untried()?;
                return trial::run().map(|()| epoch);
            }
            sites.iter().try_for_each(|site| self.code.patch(site))?;
        }
        Err(io::Error::other("something keeps undoing the hooks in libc"))
    }
}

extern "C" fn in_child() {
    call_log::forget_writers();
    g_is_lost.store(matches!(g_state.try_lock(), Err(TryLockError::WouldBlock)), SeqCst);
}
