//! The thread that reads unmap events from userfaultfd. A mapping can report to only one
//! userfaultfd, so all [`MemoryMonitor`](super::MemoryMonitor)s of a process share this one.
//!
//! A thread that unmaps memory blocks until its event is read, and may hold any lock meanwhile: the
//! allocator's, or one of ours. So the reader takes no lock, and neither allocates nor frees. That
//! is also why it is not a `std::thread`.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{io, ptr, thread};

use memmap2::{MmapMut, UncheckedAdvice};

use super::unmap_log::UnmapLog;
use super::userfault::{RangeState, Userfault};
use super::{Event, fork, wait_any};
use crate::process::Owner;

type Locked = MutexGuard<'static, Option<Running>>;

static g_running: Mutex<Option<Running>> = Mutex::new(None);

thread_local! {
    /// Holds the lock across a `fork`. A destructor here would keep the library loaded.
    static g_forking: Cell<Option<ManuallyDrop<Locked>>> = const { Cell::new(None) };
}

/// Stops the thread when a program unloads the library without closing what it opened.
#[used]
#[unsafe(link_section = ".fini_array")]
static g_at_unload: extern "C" fn() = at_unload;

struct Running {
    monitor: Arc<UffdMonitor>,
    thread: libc::pthread_t,
    users: usize,
}

// SAFETY: any thread may join another. Only some C libraries make its id a pointer.
unsafe impl Send for Running {}

/// The state that the reader thread shares with its users.
#[derive(Debug)]
pub(super) struct UffdMonitor {
    pub(super) userfault: Userfault,
    pub(super) log: UnmapLog,
    stop_event: Event,
    is_live: AtomicBool,
    /// Whether the kernel answered [`RangeState::Changing`] while an event was unread.
    saw_changing: AtomicBool,
    /// The page that the self-test uses.
    page: Range<usize>,
    owner: Owner,
}

/// Starts the thread, unless it is running. Each success must be paired with one [`finalize`].
pub(super) fn initialize() -> io::Result<Arc<UffdMonitor>> {
    static g_is_fork_safe: OnceLock<bool> = OnceLock::new();
    // SAFETY: `before_fork` takes the one lock that `in_child` needs.
    unsafe {
        fork::register_once(&g_is_fork_safe, [Some(before_fork), Some(in_parent), Some(in_child)])
    }?;
    let mut locked = lock();
    let running = match &mut *locked {
        Some(running) => running,
        none => none.insert(start()?),
    };
    running.users += 1;
    Ok(running.monitor.clone())
}

/// Stops the thread when its last user leaves. The kernel then stops sending events.
pub(super) fn finalize(monitor: &Arc<UffdMonitor>) {
    let mut locked = lock();
    let last = locked.take_if(|running| {
        running.users -= usize::from(Arc::ptr_eq(&running.monitor, monitor));
        running.users == 0
    });
    last.into_iter().for_each(stop);
}

fn lock() -> Locked {
    g_running.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread and tests it on one page, since sandboxes and emulators may accept the calls
/// without implementing them.
fn start() -> io::Result<Running> {
    let map = MmapMut::map_anon(1)?;
    let monitor = Arc::new(UffdMonitor {
        userfault: Userfault::construct()?,
        log: UnmapLog::new(),
        stop_event: Event::construct()?,
        is_live: AtomicBool::new(true),
        saw_changing: AtomicBool::new(false),
        page: map.as_ptr().addr()..map.as_ptr().addr() + rustix::param::page_size(),
        owner: Owner::default(),
    });
    let running = Running { thread: spawn(&monitor)?, monitor, users: 0 };
    match running.monitor.self_test(map) {
        Ok(()) => Ok(running),
        Err(error) => {
            stop(running);
            Err(error)
        }
    }
}

/// Starts the thread with signals blocked, since a handler could lock or allocate.
fn spawn(monitor: &Arc<UffdMonitor>) -> io::Result<libc::pthread_t> {
    extern "C" fn main(monitor: *mut c_void) -> *mut c_void {
        _ = rustix::thread::set_name(c"efa-unmaps");
        // SAFETY: `Running` keeps the monitor alive until this thread has been joined.
        unsafe { &*monitor.cast::<UffdMonitor>() }.run();
        ptr::null_mut()
    }
    // SAFETY: `main` only borrows the monitor, which is `Sync` and outlives the thread.
    unsafe { super::thread::spawn(main, Arc::as_ptr(monitor).cast_mut().cast()) }
}

fn stop(Running { monitor, thread, .. }: Running) {
    monitor.disconnect();
    if monitor.owner.is_this_process() {
        monitor.stop_event.set();
        // SAFETY: the thread is this process's, and only its `Running` could join it.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
}

extern "C" fn at_unload() {
    // A signal handler may call `exit` while its own thread holds the lock.
    if let Ok(mut locked) = g_running.try_lock() {
        locked.take().into_iter().for_each(stop);
    }
}

extern "C" fn before_fork() {
    g_forking.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(g_forking.take().map(ManuallyDrop::into_inner));
}

/// Closes the child's userfaultfd. Otherwise the parent's mappings would stay registered after its
/// reader thread had stopped, and its next `munmap` would block for ever.
extern "C" fn in_child() {
    if let Some(mut locked) = g_forking.take().map(ManuallyDrop::into_inner) {
        locked.take().into_iter().for_each(stop);
    }
}

impl UffdMonitor {
    /// Returns `false` in a forked child, and once the thread is stopping.
    pub(super) fn is_live(&self) -> bool {
        self.is_live.load(SeqCst)
    }

    /// Returns how many ranges the log has, once every event that was read is in it. Returns `None`
    /// if the monitor is not live.
    pub(super) fn stable_count(&self) -> Option<u64> {
        loop {
            match (self.log.count(), self.is_live()) {
                (_, false) => return None,
                (None, true) => thread::yield_now(),
                (count, true) => return count,
            }
        }
    }

    fn run(&self) {
        while self.is_live() {
            // `wait_any` does not allocate for two handles.
            wait_any([self.userfault.0.as_fd(), self.stop_event.wait_handle()], Duration::MAX);
            if self.log.count() == Some(0) {
                let range_state = self.userfault.range_state(&self.page);
                self.saw_changing.store(range_state == RangeState::Changing, SeqCst);
            }
            self.log.append(|| {
                // The read fails only if the program closed our descriptor, which ends monitoring.
                self.userfault.read().inspect_err(|_| self.is_live.store(false, SeqCst)).ok()?
            });
        }
    }

    fn self_test(&self, map: MmapMut) -> io::Result<()> {
        let before = self.userfault.range_state(&self.page);
        self.userfault.register(&self.page)?;
        let after = self.userfault.range_state(&self.page);
        // SAFETY: no reference points into the page whose content is dropped.
        unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }?;
        drop(map);
        let works = (before, after) == (RangeState::Unknown, RangeState::Registered)
            && self.stable_count() == Some(2)
            && self.saw_changing.load(SeqCst);
        works.then_some(()).ok_or_else(|| {
            io::Error::other("it failed a self-test, as in a sandbox or an emulator")
        })
    }

    fn disconnect(&self) {
        if self.is_live.swap(false, SeqCst) {
            self.userfault.disconnect(self.stop_event.wait_handle());
        }
    }
}
