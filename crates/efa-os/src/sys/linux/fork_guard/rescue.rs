//! Gives a child its copies at the first fault, if that comes before our handler for `fork` runs.
//!
//! libc and other libraries' handlers run first, and may use a page that a registered buffer shares.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute, zeroed};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use libc::{SIG_SETMASK, SIGSEGV, siginfo_t};

use super::copies;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static g_parent: AtomicI32 = AtomicI32::new(0);
/// The program's own handler.
static g_displaced: AtomicUsize = AtomicUsize::new(0);

/// What the program had, for as long as a `fork` lasts. It stays on the thread that forks.
pub(super) struct Rescue {
    action: libc::sigaction,
    mask: libc::sigset_t,
}

impl Rescue {
    pub(super) fn construct() -> Self {
        // SAFETY: zeros are an action and a set, each result is written before it is read, and the
        // handler is sound at any time.
        unsafe {
            let (mut action, mut faults, mut mask) = (zeroed(), zeroed(), MaybeUninit::uninit());
            libc::sigaction(SIGSEGV, ptr::null(), &mut action);
            g_parent.store(libc::getpid(), SeqCst);
            g_displaced.store(action.sa_sigaction, SeqCst);
            let sa_sigaction = (on_fault as *const ()).expose_provenance();
            let sa_flags = action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
            let ours = libc::sigaction { sa_sigaction, sa_flags, ..action };
            libc::sigaction(SIGSEGV, &ours, ptr::null_mut());
            libc::sigaddset(&mut faults, SIGSEGV);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, mask.as_mut_ptr());
            Self { action, mask: mask.assume_init() }
        }
    }
}

impl Drop for Rescue {
    fn drop(&mut self) {
        // SAFETY: both are what the program had.
        unsafe {
            libc::sigaction(SIGSEGV, &self.action, ptr::null_mut());
            libc::pthread_sigmask(SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

/// Returning runs the instruction again. Any other fault is the program's.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: a child has one thread. A handler that takes fewer arguments ignores the rest.
    unsafe {
        if libc::getpid() != g_parent.load(SeqCst) && copies::put_in_place() {
            return;
        }
        match g_displaced.load(SeqCst) {
            libc::SIG_DFL | libc::SIG_IGN => _ = libc::signal(signal, libc::SIG_DFL),
            at => {
                let handler = ptr::with_exposed_provenance::<()>(at);
                transmute::<*const (), Handler>(handler)(signal, info, context);
            }
        }
    }
}
