//! Gives a child its copies at its first `SIGSEGV`, if that comes before our `fork` handler runs.
//!
//! The handlers of libc and other libraries run first, and may touch a page that a registered
//! buffer shares.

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
static g_program_handler: AtomicUsize = AtomicUsize::new(0);

/// Replaces the program's `SIGSEGV` action and signal mask during a `fork`, and restores them when
/// dropped. It stays on the thread that forks.
pub(super) struct FaultHandler {
    action: libc::sigaction,
    mask: libc::sigset_t,
}

impl FaultHandler {
    pub(super) fn construct() -> Self {
        // SAFETY: a zeroed `sigaction` and `sigset_t` are valid, each result is written before it
        // is read, and `on_fault` is sound whenever it runs.
        unsafe {
            let (mut action, mut faults, mut mask) = (zeroed(), zeroed(), MaybeUninit::uninit());
            libc::sigaction(SIGSEGV, ptr::null(), &mut action);
            g_parent.store(libc::getpid(), SeqCst);
            g_program_handler.store(action.sa_sigaction, SeqCst);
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

impl Drop for FaultHandler {
    fn drop(&mut self) {
        // SAFETY: the kernel returned this action and this mask in `construct`.
        unsafe {
            libc::sigaction(SIGSEGV, &self.action, ptr::null_mut());
            libc::pthread_sigmask(SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

/// Returning retries the faulting instruction. Any other fault goes to the program's handler.
extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: a forked child has one thread, so nothing else uses the pieces. `at` came from
    // `sigaction`, and a handler that takes fewer arguments ignores the rest.
    unsafe {
        if libc::getpid() != g_parent.load(SeqCst) && copies::put_in_place() {
            return;
        }
        match g_program_handler.load(SeqCst) {
            libc::SIG_DFL | libc::SIG_IGN => _ = libc::signal(signal, libc::SIG_DFL),
            at => {
                let handler = ptr::with_exposed_provenance::<()>(at);
                transmute::<*const (), Handler>(handler)(signal, info, context);
            }
        }
    }
}
