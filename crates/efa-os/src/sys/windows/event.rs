//! A flag to sleep on.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::System::Threading::{CreateEventW, ResetEvent, SetEvent};

use super::{WaitHandle, own};

/// Ready from when it is set until it is reset.
#[derive(Debug)]
pub struct Event(OwnedHandle);

impl Event {
    pub fn construct() -> io::Result<Self> {
        // SAFETY: it reads no memory, and the handle is new.
        unsafe { own(CreateEventW(null(), true.into(), false.into(), null())) }.map(Self)
    }

    pub fn set(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub fn reset(&self) {
        // SAFETY: the handle is open.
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
