//! A waitable one-shot timer: a timerfd.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::WaitHandle;

/// A handle that is ready from the timer's expiry until the next `set`.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    pub fn construct() -> io::Result<Self> {
        Ok(Self(time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    pub fn set(&self, after: Duration) {
        // Zero disarms a timerfd, which is right only for a duration too long to express.
        let it_value = after.max(Duration::from_nanos(1)).try_into().unwrap_or_default();
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
