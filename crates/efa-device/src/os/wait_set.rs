//! Many things to sleep on, behind one handle.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::{Owner, Poller, WaitHandle, wait_any};

/// Ready while any handle that it watches is, and once its timer has run out.
#[derive(Debug)]
pub struct WaitSet {
    poller: Poller,
    timer: OwnedFd,
    owner: Owner,
}

impl WaitSet {
    /// Watches nothing yet.
    pub fn construct() -> io::Result<Self> {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let poller = Poller::construct()?;
        poller.watch(&timer, 0)?;
        Ok(Self { poller, timer, owner: Owner::default() })
    }

    /// Adds a handle, which may be there already.
    pub fn watch(&self, handle: WaitHandle<'_>) -> io::Result<()> {
        match self.poller.watch(handle, 0) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Takes a handle out. A forked child, which shares the set, leaves it to its parent.
    pub fn unwatch(&self, handle: WaitHandle<'_>) {
        if self.owner.is_this_process() {
            self.poller.unwatch(handle);
        }
    }

    /// Sets the timer anew. [`Duration::MAX`] stops it.
    pub fn set_timer(&self, after: Duration) {
        // Zero would stop it too.
        let it_value = after.max(Duration::from_nanos(1)).try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    /// Sleeps until it is ready, a signal arrives or `timeout` has passed.
    pub fn sleep(&self, timeout: Duration) {
        wait_any([self.wait_handle()], timeout);
    }

    /// What a program's own event loop can sleep on instead.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.poller.wait_handle()
    }
}
