//! Many things to sleep on, behind one handle.

use std::io;
use std::time::Duration;

use super::{Poller, WaitHandle, wait_any};
use crate::process::Owner;
use crate::sys::native::Timer;

/// Ready while any handle that it watches is, and once its timer has run out.
#[derive(Debug)]
pub struct WaitSet {
    poller: Poller,
    timer: Timer,
    owner: Owner,
}

impl WaitSet {
    /// Watches nothing yet.
    pub fn construct() -> io::Result<Self> {
        let timer = Timer::construct()?;
        let poller = Poller::construct()?;
        poller.watch(timer.wait_handle(), 0)?;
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

    /// Sets the timer anew, and forgets handles that were ready. Call it before each sleep.
    /// [`Duration::MAX`] stops the timer.
    pub fn set_timer(&self, after: Duration) {
        self.timer.set(after);
        self.poller.refresh();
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
