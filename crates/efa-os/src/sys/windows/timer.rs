//! A waitable one-shot timer.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::ptr::null;
use std::time::Duration;

use windows_sys::Win32::System::Threading::{
    CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, CREATE_WAITABLE_TIMER_MANUAL_RESET,
    CreateWaitableTimerExW, SetWaitableTimer, TIMER_ALL_ACCESS,
};

use super::{WaitHandle, own};
use crate::sys::fallback::FOREVER;

#[derive(Debug)]
pub struct Timer(OwnedHandle);

impl Timer {
    pub fn construct() -> io::Result<Self> {
        let flags = CREATE_WAITABLE_TIMER_MANUAL_RESET | CREATE_WAITABLE_TIMER_HIGH_RESOLUTION;
        // SAFETY: both pointers may be null, and nothing else owns the new handle.
        unsafe { own(CreateWaitableTimerExW(null(), null(), flags, TIMER_ALL_ACCESS)) }.map(Self)
    }

    pub fn set(&self, after: Duration) {
        // The unit is 100 ns, and a negative value is relative to now.
        let due = -1 - (after.min(FOREVER).as_nanos() / 100) as i64;
        // SAFETY: the handle is open, and `due` outlives the call.
        unsafe { SetWaitableTimer(self.0.as_raw_handle(), &due, 0, None, null(), false.into()) };
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_handle()
    }
}
