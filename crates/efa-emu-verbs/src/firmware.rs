//! The thread that does what an adapter does by itself. It sleeps unless requests are held up.
//!
//! The thread also shows the process is alive: its id is in a robust futex, which the kernel clears
//! when the thread ends, so initiators learn of a death from one load.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use efa_emu::Ptracer;
use efa_os::ipc::Listener;
use efa_os::wait::{Notifier, Poller, wait_any};
use rustix::process::{PTracer, Pid, set_ptracer};

use crate::process::Process;
use crate::shared::Tables;

const TICK: Duration = Duration::from_millis(1);
/// Ticks that the thread stays awake after its last work, so that steady traffic need not wake it.
const LINGER: u32 = 20;

struct Signals {
    callers: Poller,
    notifier: Notifier,
    is_ticking: AtomicBool,
    is_closing: AtomicBool,
}

pub struct Firmware {
    signals: Arc<Signals>,
    thread: JoinHandle<()>,
}

impl Firmware {
    pub fn open(tables: &'static Tables, ptracer: Option<Ptracer>) -> io::Result<Self> {
        // RDMA is `process_vm_writev`, which Yama allows only to ancestors unless told otherwise.
        _ = set_ptracer(match ptracer.or_else(|| Ptracer::session_leader().map(Ptracer::Tree)) {
            Some(Ptracer::Any) => PTracer::Any,
            Some(Ptracer::Tree(pid)) => {
                Pid::from_raw(pid).map_or(PTracer::None, PTracer::ProcessID)
            }
            None => PTracer::None,
        });
        let (callers, notifier) = (Poller::construct()?, Notifier::construct()?);
        let signals =
            Signals { callers, notifier, is_ticking: false.into(), is_closing: false.into() };
        let signals = Arc::new(signals);
        let (theirs, (started, has_started)) = (signals.clone(), mpsc::sync_channel(1));
        let thread = with_signals_blocked(|| {
            thread::Builder::new().name("efa-emu".into()).spawn(move || {
                let mut list = [0; 4];
                if started.send(hold(&tables.lifeline, &mut list)).is_ok() {
                    run(&theirs);
                }
                tables.lifeline.store(0, Release);
                set_robust_list(ptr::null());
            })
        })?;
        has_started.recv().map_err(io::Error::other)?.map(|()| Self { signals, thread })
    }

    /// The caller must not hold the process's lock.
    pub fn close(self) {
        self.signals.is_closing.store(true, SeqCst);
        self.signals.notifier.notify();
        _ = self.thread.join();
    }

    pub fn watch(&self, listener: &Listener) -> io::Result<()> {
        self.signals.callers.watch(listener, 0)
    }

    pub fn unwatch(&self, listener: &Listener) {
        self.signals.callers.unwatch(listener);
    }

    /// Makes it tick. The caller holds the process's lock, as the thread does when it stops ticking.
    pub fn wake(&self) {
        if !self.signals.is_ticking.swap(true, SeqCst) {
            self.signals.notifier.notify();
        }
    }
}

fn run(signals: &Signals) {
    let (mut idle_ticks, mut ready) = (0, Vec::new());
    loop {
        signals.notifier.arm();
        if signals.is_closing.load(SeqCst) {
            return;
        }
        let is_ticking = signals.is_ticking.load(SeqCst);
        let handles = [signals.callers.wait_handle(), signals.notifier.wait_handle()];
        wait_any(handles, if is_ticking { TICK } else { Duration::MAX });
        ready.clear();
        signals.callers.ready(&mut ready);
        let Some(process) = Process::current() else { return };
        if !ready.is_empty() && process.nic().turn_away_callers().is_err() {
            // The process is out of descriptors, and the caller would wake us again at once.
            thread::sleep(TICK);
        }
        // Work that has only just woken it is left for a tick, so that later work can overtake.
        if is_ticking {
            let mut nic = process.nic();
            idle_ticks = if nic.tick() { 0 } else { idle_ticks + 1 };
            signals.is_ticking.store(idle_ticks < LINGER, SeqCst);
        }
    }
}

/// Makes `word` this thread's only robust futex. `list` becomes a `robust_list_head` and its entry.
fn hold(word: &AtomicU32, list: &mut [usize; 4]) -> io::Result<()> {
    let (head, entry) = (list.as_ptr() as usize, &raw const list[3] as usize);
    *list = [entry, (word.as_ptr() as usize).wrapping_sub(entry), 0, head];
    // SAFETY: it has no preconditions.
    word.store(unsafe { libc::gettid() } as u32, Release);
    set_robust_list(list.as_ptr()).then_some(()).ok_or_else(io::Error::last_os_error)
}

fn set_robust_list(head: *const usize) -> bool {
    // SAFETY: the kernel only remembers the address, and checks what it later finds there.
    unsafe { libc::syscall(libc::SYS_set_robust_list, head, 3 * size_of::<usize>()) == 0 }
}

/// A thread started in `work` takes none of the program's signals.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}
