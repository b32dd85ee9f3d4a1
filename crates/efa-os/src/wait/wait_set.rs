//! Many wait handles and a timer, behind one wait handle.

use std::io;
use std::time::Duration;

use super::{Poller, WaitHandle, wait_any};
use crate::process::Owner;
use crate::sys::native::Timer;

/// A wait handle that is ready while any watched handle is, or once its timer has expired.
#[derive(Debug)]
pub struct WaitSet {
    poller: Poller,
    timer: Timer,
    owner: Owner,
}

impl WaitSet {
    /// Creates an empty set.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn construct() -> io::Result<Self> {
        let timer = Timer::construct()?;
        let poller = Poller::construct()?;
        poller.watch(timer.wait_handle(), 0)?;
        Ok(Self { poller, timer, owner: Owner::default() })
    }

    /// Adds a handle, which may be in the set already.
    ///
    /// # Errors
    /// The kernel is out of memory, or at its limit on watched descriptors.
    pub fn watch(&self, handle: WaitHandle<'_>) -> io::Result<()> {
        match self.poller.watch(handle, 0) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Removes a handle. This does nothing in a forked child, which shares the set with its parent.
    pub fn unwatch(&self, handle: WaitHandle<'_>) {
        if self.owner.is_this_process() {
            self.poller.unwatch(handle);
        }
    }

    /// Restarts the timer, and clears stale readiness. Call this before each sleep.
    /// [`Duration::MAX`] stops the timer.
    pub fn set_timer(&self, after: Duration) {
        self.timer.set(after);
        self.poller.refresh();
    }

    /// Blocks until the set is ready, a signal arrives or `timeout` has passed.
    pub fn sleep(&self, timeout: Duration) {
        wait_any([self.wait_handle()], timeout);
    }

    /// Returns the handle that a program's own event loop can watch.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.poller.wait_handle()
    }
}
