//! A time to sleep until.

use std::io;
use std::time::Duration;

use rustix::event::kqueue::{EventFilter, EventFlags};

use super::{Poller, WaitHandle};
use crate::sys::fallback::FOREVER;

/// Ready from when it runs out until it is set again.
#[derive(Debug)]
pub struct Timer(Poller);

impl Timer {
    pub fn construct() -> io::Result<Self> {
        Poller::construct().map(Self)
    }

    pub fn set(&self, after: Duration) {
        let timer = || EventFilter::Timer { ident: 0, timer: Some(after.min(FOREVER)) };
        _ = self.0.change(timer(), EventFlags::DELETE, 0);
        _ = self.0.change(timer(), EventFlags::ADD | EventFlags::ONESHOT, 0);
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.wait_handle()
    }
}
