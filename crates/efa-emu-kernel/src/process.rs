//! This process's connection to the device, made on first use and made anew in a forked child.

mod connect;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Duration;

use efa_emu::capture::Writer;
use efa_emu::{Options, Ptracer};
use efa_emu_device::Pins;
use efa_emu_device::admin::{Channel, Command, ProcessAttr};
use efa_os::ipc::Shared;
use rustix::io::Errno;
use rustix::process::{PTracer, Pid, set_ptracer};
use serde::de::DeserializeOwned;

use crate::{Result, cannot, options};

static g_process: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[used]
#[unsafe(link_section = ".fini_array")]
static g_at_exit: extern "C" fn() = finalize;

pub struct Process {
    pub pins: Shared<Pins>,
    channel: Channel,
    /// Held from a command to its answer.
    turn: Mutex<()>,
}

impl Process {
    fn construct(options: &Options) -> Result<Self> {
        let (pins, pins_fd) = Shared::construct("efa-emu-pins")
            .map_err(|error| cannot("make shared memory", error))?;
        let memory = File::options().read(true).write(true).open("/proc/self/mem");
        let memory = memory.map_err(|error| cannot("open /proc/self/mem", error))?;
        let capture = options.capture.as_deref().map(|path| {
            let failed = |error| cannot(&format!("capture to EFA_EMU_CAPTURE={path:?}"), error);
            Writer::open(path).map(File::from).map_err(failed)
        });
        let (capture, stderr) = (capture.transpose()?, std::io::stderr());
        let mut fds = vec![memory.as_fd(), stderr.as_fd(), pins_fd.as_fd()];
        fds.extend(capture.as_ref().map(File::as_fd));
        let &Options { host, reorder, rnr, fail, power_off, .. } = options;
        let (pid, spec) = (std::process::id(), options.profile.adapter());
        let attr = ProcessAttr { pid, spec, host, reorder, rnr, fail, power_off };
        let channel = connect::connect(&options.world)?;
        exchange::<()>(&channel, &Command::Attach(attr), &fds)?;
        // Kernels without Yama refuse this, and need none.
        _ = options.ptracer.map(|ptracer| match ptracer {
            Ptracer::Any => set_ptracer(PTracer::Any),
            Ptracer::Tree(pid) => {
                set_ptracer(Pid::from_raw(pid).map_or(PTracer::None, PTracer::ProcessID))
            }
        });
        Ok(Self { pins, channel, turn: Mutex::default() })
    }

    pub fn current() -> Option<&'static Self> {
        // SAFETY: what is stored there is never freed.
        unsafe { g_process.load(Acquire).as_ref() }
    }

    pub fn get() -> Result<&'static Self> {
        Self::current().map_or_else(initialize, Ok)
    }

    /// Sends a command to the device, and returns its answer with any descriptor.
    pub fn call<T: DeserializeOwned>(
        &self,
        command: &Command,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(T, Option<OwnedFd>)> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        exchange(&self.channel, command, fds).inspect_err(|&error| {
            if error == Errno::PIPE || error == Errno::CONNRESET {
                report!("the process that emulates the adapters has ended");
            }
        })
    }
}

fn exchange<T: DeserializeOwned>(
    channel: &Channel,
    command: &Command,
    fds: &[BorrowedFd<'_>],
) -> Result<(T, Option<OwnedFd>)> {
    channel.send(command, fds)?;
    let (answer, mut fds) = channel.receive::<Result<T, i32>>()?;
    Ok((answer.map_err(Errno::from_raw_os_error)?, fds.pop()))
}

fn initialize() -> Result<&'static Process> {
    /// The device learns of the parent's end when the last copy of its socket is closed.
    extern "C" fn forget() {
        // SAFETY: what is stored there is never freed, and the child makes no more use of it.
        if let Some(parent) = unsafe { g_process.swap(ptr::null_mut(), AcqRel).as_ref() } {
            // SAFETY: its owner is never dropped, so this is the only time that it is closed.
            unsafe { libc::close(parent.channel.as_fd().as_raw_fd()) };
        }
    }
    static g_at_fork: Once = Once::new();
    // SAFETY: the handler is async-signal-safe.
    g_at_fork.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
    let process = Box::into_raw(Box::new(Process::construct(options()?)?));
    if g_process.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire).is_err() {
        // SAFETY: another thread was first, so nothing else has seen this box.
        drop(unsafe { Box::from_raw(process) });
    }
    Process::get()
}

/// An adapter is much faster than a process's exit, so what has been posted is finished first.
extern "C" fn finalize() {
    let Some(process) = Process::current() else { return };
    // A signal handler may call `exit` while its own thread holds the lock.
    let pause = |_| std::thread::sleep(Duration::from_millis(1));
    let Some(_turn) = (0..100).find_map(|_| process.turn.try_lock().map_err(pause).ok()) else {
        return;
    };
    if let Ok((stats, _)) = exchange::<String>(&process.channel, &Command::Quiesce, &[])
        && options().is_ok_and(|options| options.stats)
    {
        report!("{stats}");
    }
}

/// Returns when the device has finished every posted request that it can, in all processes. A test
/// calls it before it checks that something has *not* happened.
#[unsafe(no_mangle)]
extern "C" fn efa_emu_quiesce() {
    _ = Process::current().map(|process| process.call::<String>(&Command::Quiesce, &[]));
}
