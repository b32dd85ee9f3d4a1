//! The one thread that reads the kernel's reports of unmapped memory. A mapping can report to only
//! one descriptor, so all [`MemoryMonitor`](super::MemoryMonitor)es of a process share it.
//!
//! A thread that unmaps waits for this one, and may hold any lock meanwhile: the allocator's, or
//! one of ours. So this one takes no lock, and neither allocates nor frees. That is also why it is
//! not a `std::thread`.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{io, ptr, thread};

use memmap2::{MmapMut, UncheckedAdvice};
use rustix::event::{self, EventfdFlags, PollFd, PollFlags};

use super::fork::on_fork;
use super::unmap_log::UnmapLog;
use super::userfault::{Standing, Userfault};
use crate::process::{Owner};

type Locked = MutexGuard<'static, Option<Running>>;

static g_running: Mutex<Option<Running>> = Mutex::new(None);

thread_local! {
    /// From just before a `fork` until just after. A destructor would keep the library loaded.
    static g_forking: Cell<Option<ManuallyDrop<Locked>>> = const { Cell::new(None) };
}

/// A program may unload the library without closing what it opened.
#[used]
#[unsafe(link_section = ".fini_array")]
static g_at_unload: extern "C" fn() = at_unload;

struct Running {
    monitor: Arc<Monitor>,
    thread: libc::pthread_t,
    users: usize,
}

// SAFETY: any thread may join another. Only some C libraries make its id a pointer.
unsafe impl Send for Running {}

/// What the thread shares with its users.
#[derive(Debug)]
pub(super) struct Monitor {
    pub(crate) userfault: Userfault,
    pub(super) log: UnmapLog,
    alarm: OwnedFd,
    is_live: AtomicBool,
    /// Whether the kernel has owned up to a change that had not been read.
    saw_changing: AtomicBool,
    /// A page of ours, for asking that.
    page: Range<usize>,
    owner: Owner,
}

/// Starts the thread, unless it runs. Each success is to be followed by one [`finalize`].
pub(super) fn initialize() -> io::Result<Arc<Monitor>> {
    static g_is_fork_safe: OnceLock<bool> = OnceLock::new();
    // SAFETY: the one lock that `in_child` needs is taken before the fork.
    let hook = || unsafe { on_fork(before_fork, Some(in_parent), Some(in_child)) }.is_ok();
    if !g_is_fork_safe.get_or_init(hook) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let mut locked = lock();
    let running = match &mut *locked {
        Some(running) => running,
        none => none.insert(start()?),
    };
    running.users += 1;
    Ok(running.monitor.clone())
}

/// Ends the thread with its last user. The kernel then stops watching.
pub(super) fn finalize(monitor: &Arc<Monitor>) {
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

/// Tries it all on one page, since sandboxes and emulators offer the calls without their meaning.
fn start() -> io::Result<Running> {
    let map = MmapMut::map_anon(1)?;
    let monitor = Arc::new(Monitor {
        userfault: Userfault::construct()?,
        log: UnmapLog::new(),
        alarm: event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        is_live: AtomicBool::new(true),
        saw_changing: AtomicBool::new(false),
        page: map.as_ptr().addr()..map.as_ptr().addr() + rustix::param::page_size(),
        owner: Owner::default(),
    });
    let running = Running { thread: spawn(&monitor)?, monitor, users: 0 };
    match running.monitor.try_out(map) {
        Ok(()) => Ok(running),
        Err(error) => {
            stop(running);
            Err(error)
        }
    }
}

/// The thread takes no signals: a handler could do all that it must not.
fn spawn(monitor: &Arc<Monitor>) -> io::Result<libc::pthread_t> {
    extern "C" fn main(monitor: *mut c_void) -> *mut c_void {
        _ = rustix::thread::set_name(c"efa-unmaps");
        // SAFETY: `Running` keeps it until this thread has been joined.
        unsafe { &*monitor.cast::<Monitor>() }.run();
        ptr::null_mut()
    }
    // SAFETY: see `main`.
    unsafe { super::thread::spawn(main, Arc::as_ptr(monitor).cast_mut().cast()) }
}

fn stop(Running { monitor, thread, .. }: Running) {
    monitor.disconnect();
    if monitor.owner.is_this_process() {
        _ = rustix::io::write(&monitor.alarm, &1_u64.to_ne_bytes());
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

/// If a child kept the descriptor, its parent would still be watched once the thread had ended,
/// and would wait for ever in its next `munmap`.
extern "C" fn in_child() {
    if let Some(mut locked) = g_forking.take().map(ManuallyDrop::into_inner) {
        locked.take().into_iter().for_each(stop);
    }
}

impl Monitor {
    /// `false` for good in a forked child, and once the thread is ending.
    pub(super) fn is_live(&self) -> bool {
        self.is_live.load(SeqCst)
    }

    /// How many ranges the log has, with every report that has been read. `None` unless live.
    pub(super) fn settled_count(&self) -> Option<u64> {
        loop {
            match (self.log.count(), self.is_live()) {
                (_, false) => return None,
                (None, true) => thread::yield_now(),
                (count, true) => return count,
            }
        }
    }

    fn run(&self) {
        let ready = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        while self.is_live() {
            _ = event::poll(&mut [ready(self.userfault.as_fd()), ready(self.alarm.as_fd())], None);
            if self.log.count() == Some(0) {
                let standing = self.userfault.standing(&self.page);
                self.saw_changing.store(standing == Standing::Changing, SeqCst);
            }
            self.log.append(|| {
                // Only a program that has closed our descriptor gets here, and that ends the watch.
                self.userfault.read().inspect_err(|_| self.is_live.store(false, SeqCst)).ok()?
            });
        }
    }

    fn try_out(&self, map: MmapMut) -> io::Result<()> {
        let before = self.userfault.standing(&self.page);
        self.userfault.register(&self.page)?;
        let after = self.userfault.standing(&self.page);
        // SAFETY: nothing refers to the content.
        unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }?;
        drop(map);
        let works = (before, after) == (Standing::Unknown, Standing::Registered)
            && self.settled_count() == Some(2)
            && self.saw_changing.load(SeqCst);
        works.then_some(()).ok_or_else(|| io::Error::other("it does not answer as Linux's does"))
    }

    fn disconnect(&self) {
        if self.is_live.swap(false, SeqCst) {
            self.userfault.disconnect(self.alarm.as_fd());
        }
    }
}
