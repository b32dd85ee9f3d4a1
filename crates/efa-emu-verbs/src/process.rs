//! The emulator's state in this process, made on first use and made anew in a forked child.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use efa_emu::{OptionError, Options};
use rustix::io::Errno;

use crate::Result;
use crate::nic::Nic;
use crate::shared::Tables;

static g_process: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[used]
#[unsafe(link_section = ".fini_array")]
static g_at_exit: extern "C" fn() = finalize;

pub struct Process {
    pub tables: &'static Tables,
    nic: Mutex<Nic>,
}

impl Process {
    pub fn current() -> Option<&'static Self> {
        // SAFETY: what is stored there is never freed.
        unsafe { g_process.load(Acquire).as_ref() }
    }

    pub fn get() -> Result<&'static Self> {
        Self::current().map_or_else(initialize, Ok)
    }

    pub fn nic(&self) -> MutexGuard<'_, Nic> {
        self.nic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`nic`](Self::nic), but refuses a forked child the use of its parent's objects.
    pub fn enter(&self) -> Result<MutexGuard<'_, Nic>> {
        ptr::eq(self, g_process.load(Relaxed)).then(|| self.nic()).ok_or(Errno::ACCESS)
    }
}

pub fn options() -> Result<&'static Options> {
    static g_options: LazyLock<Result<Options, OptionError>> =
        LazyLock::new(|| Options::from_env().inspect_err(|error| report!("{error}")));
    g_options.as_ref().map_err(|_| Errno::INVAL)
}

fn initialize() -> Result<&'static Process> {
    extern "C" fn forget() {
        g_process.store(ptr::null_mut(), Relaxed);
    }
    static g_at_fork: Once = Once::new();
    // SAFETY: the handler only stores to an atomic.
    g_at_fork.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
    let nic = Nic::construct(options()?)?;
    let process = Box::leak(Box::new(Process { tables: nic.tables(), nic: nic.into() }));
    // Of threads that come here together, the first wins.
    _ = g_process.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
    Process::get()
}

extern "C" fn finalize() {
    // A signal handler may call `exit` while its own thread holds the lock.
    let try_nic = |process: &'static Process| {
        process.nic.try_lock().map_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    };
    let Some(process) = Process::current() else { return };
    let Some(mut nic) = (0..100).find_map(|_| try_nic(process)) else { return };
    let firmware = nic.retire();
    if options().is_ok_and(|options| options.stats) {
        report!("{}", nic.stats);
    }
    drop(nic);
    if let Some(firmware) = firmware {
        firmware.close();
    }
}
