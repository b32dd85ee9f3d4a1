//! A waitable flag: a manual-reset event.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::System::Threading::{CreateEventW, ResetEvent, SetEvent};

use super::{WaitHandle, own};

#[derive(Debug)]
pub struct Event(OwnedHandle);

impl Event {
    pub fn construct() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and nothing else owns the new handle.
        unsafe { own(CreateEventW(null(), true.into(), false.into(), null())) }.map(Self)
    }

    pub fn set(&self) {
        // SAFETY: `self` owns the event's handle, so it is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub fn reset(&self) {
        // SAFETY: `self` owns the event's handle, so it is open.
        unsafe { ResetEvent(self.0.as_raw_handle()) };
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_handle()
    }
}

impl Drop for Event {
    /// A poller may still have a copy of the handle, which must not stay ready for ever.
    fn drop(&mut self) {
        self.reset();
    }
}
