//! The wait object of a completion queue, a counter or an event queue.

use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use efa_core::Waiter;
use efa_core::internal::Notifier;

use crate::abi::*;
use crate::boundary::{Errno, Result, catch_panic, fail};

pub enum Wait {
    None,
    /// `FI_WAIT_YIELD`: polls and yields the core. The endpoints need not support sleeping.
    Yield,
    Sleep(Waiter),
}

impl Wait {
    pub fn new(wait_obj: u32) -> Result<Self> {
        match wait_obj {
            FI_WAIT_NONE => Ok(Self::None),
            FI_WAIT_YIELD => Ok(Self::Yield),
            FI_WAIT_UNSPEC | FI_WAIT_FD => Ok(Self::Sleep(Waiter::construct()?)),
            _ => Err(fail(FI_ENOSYS, "wait_obj must be FI_WAIT_NONE, _UNSPEC, _FD or _YIELD")),
        }
    }

    pub fn waiter(&self) -> Option<&Waiter> {
        if let Self::Sleep(waiter) = self { Some(waiter) } else { None }
    }

    /// Fails if there is no wait object.
    pub fn check(&self) -> Result {
        match self {
            Self::None => Err(fail(FI_ENOSYS, "the object was opened with FI_WAIT_NONE")),
            _ => Ok(()),
        }
    }

    /// Calls `poll` until it has a result or the timeout ends, and `arm` before each sleep. Neither
    /// runs during the sleep, so their locks are free then.
    pub fn until<T>(
        &self,
        milliseconds: i32,
        mut poll: impl FnMut() -> Option<T>,
        mut arm: impl FnMut(&Notifier) -> Duration,
    ) -> Result<Option<T>> {
        self.check()?;
        let timeout = duration(milliseconds);
        if let Self::Sleep(waiter) = self {
            return Ok(waiter.wait(timeout, &mut (), |()| poll(), |(), notifier| arm(notifier)));
        }
        let start = Instant::now();
        loop {
            match poll() {
                None if start.elapsed() < timeout => thread::yield_now(),
                found => return Ok(found),
            }
        }
    }

    /// Implements `fi_cq_sread` and `fi_eq_sread`: repeats the entry point `read` while it returns
    /// `-FI_EAGAIN`, until the timeout or until `is_signaled`.
    pub fn retry(
        &self,
        milliseconds: i32,
        read: &mut dyn FnMut() -> isize,
        is_signaled: &dyn Fn() -> bool,
        arm: &dyn Fn(&Notifier) -> Duration,
    ) -> isize {
        const AGAIN: isize = -(FI_EAGAIN as isize);
        let poll = || Some(read()).filter(|&status| status != AGAIN || is_signaled());
        let status = catch_panic(|| self.until(milliseconds, poll, arm));
        status.map_or_else(|Errno(errno)| -(errno as isize), |status| status.unwrap_or(AGAIN))
    }

    /// Implements `fi_trywait` for one object, whose `arm` says how long it may sleep.
    pub fn trywait(&self, arm: impl FnOnce(&Notifier) -> Duration) -> Result {
        let waiter = self.waiter().ok_or_else(|| fail(FI_EINVAL, NO_DESCRIPTOR))?;
        if waiter.prepare(arm) { Ok(()) } else { Err(Errno(FI_EAGAIN)) }
    }

    /// Returns the answer to `FI_GETWAIT` or `FI_GETWAITOBJ`.
    pub fn control(&self, command: i32) -> Result<i32> {
        Ok(match (command, self) {
            (FI_GETWAIT, Self::Sleep(waiter)) => waiter.wait_handle().as_raw_fd(),
            (FI_GETWAIT, _) => return Err(fail(FI_ENODATA, NO_DESCRIPTOR)),
            (FI_GETWAITOBJ, Self::None) => FI_WAIT_NONE as i32,
            (FI_GETWAITOBJ, Self::Yield) => FI_WAIT_YIELD as i32,
            (FI_GETWAITOBJ, Self::Sleep(_)) => FI_WAIT_FD as i32,
            _ => return Err(Errno(FI_ENOSYS)),
        })
    }
}

/// Converts libfabric's timeout, in which a negative value means for ever.
pub fn duration(milliseconds: i32) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}

const NO_DESCRIPTOR: &str = "only FI_WAIT_FD and FI_WAIT_UNSPEC have a file descriptor";
