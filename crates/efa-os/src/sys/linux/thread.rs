//! Threads of a library, which must not disturb the program that has loaded it.
//!
//! They are not `std::thread`s: those leave a destructor with the thread that starts them, and the
//! library could then never be unloaded.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::fork;

/// How many forks separate this process from the one that first started a [`Thread`].
static g_generation: AtomicU32 = AtomicU32::new(0);

type Job = (&'static CStr, Box<dyn FnOnce() + Send>);

/// A thread with all signals blocked. Dropping joins it, except in a forked child, which lacks it.
#[derive(Debug)]
pub struct Thread {
    id: libc::pthread_t,
    generation: u32,
    /// Keeps the thread's code mapped if a program unloads the library and has closed nothing.
    library: Option<NonNull<c_void>>,
}

// SAFETY: any thread may join another, and close a library's handle.
unsafe impl Send for Thread {}
// SAFETY: a shared reference reaches only `generation`.
unsafe impl Sync for Thread {}

impl Thread {
    /// Starts a thread called `name`, which runs `run`.
    ///
    /// # Errors
    /// The system cannot create a thread.
    pub fn construct(name: &'static CStr, run: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        static g_counts_forks: OnceLock<bool> = OnceLock::new();
        extern "C" fn count_fork() {
            g_generation.fetch_add(1, Relaxed);
        }
        // SAFETY: `count_fork` takes no lock.
        unsafe { fork::register_once(&g_counts_forks, [None, None, Some(count_fork)]) }?;
        let job = Box::into_raw(Box::<Job>::new((name, Box::new(run))));
        // SAFETY: `job` is `Send` and has one owner: `main` if the thread starts, and else this
        // closure.
        let id = unsafe { spawn(main, job.cast()).inspect_err(|_| drop(Box::from_raw(job))) }?;
        Ok(Self { id, generation: g_generation.load(Relaxed), library: hold_library() })
    }

    /// Whether this is a forked child's copy. The check costs no system call.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.generation != g_generation.load(Relaxed)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the thread is this process's, and only we join it or close the handle.
            unsafe {
                libc::pthread_join(self.id, ptr::null_mut());
                self.library.map(|library| libc::dlclose(library.as_ptr()));
            }
        }
    }
}

extern "C" fn main(job: *mut c_void) -> *mut c_void {
    // SAFETY: `construct` leaked this box, and passed it to this thread alone.
    let (name, run) = *unsafe { Box::from_raw(job.cast::<Job>()) };
    _ = rustix::thread::set_name(name);
    _ = panic::catch_unwind(AssertUnwindSafe(run));
    ptr::null_mut()
}

/// Takes a reference to the shared library that holds this code, so that it stays loaded. Returns
/// `None` if the code is in the executable.
pub(super) fn hold_library() -> Option<NonNull<c_void>> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills `info` if it succeeds, and `RTLD_NOLOAD` runs no code.
    unsafe {
        let is_known = libc::dladdr(main as *const c_void, info.as_mut_ptr()) != 0;
        let file = is_known.then(|| info.assume_init().dli_fname)?;
        NonNull::new(libc::dlopen(file, libc::RTLD_LAZY | libc::RTLD_NOLOAD))
    }
}

/// Starts a thread with all signals blocked.
///
/// # Safety
/// It is sound to call `main` with `argument` on another thread.
pub(super) unsafe fn spawn(
    main: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> io::Result<libc::pthread_t> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let mut thread = MaybeUninit::uninit();
    // SAFETY: `sigfillset`, `pthread_sigmask` and `pthread_create` each initialize a value before
    // it is read. The contract covers the call of `main`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let code = libc::pthread_create(thread.as_mut_ptr(), ptr::null(), main, argument);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        if code == 0 { Ok(thread.assume_init()) } else { Err(io::Error::from_raw_os_error(code)) }
    }
}
