//! A waitable one-shot timer: a kqueue with one timer filter.

use std::io;
use std::time::Duration;

use polling::PollMode;
use polling::os::kqueue::{self, PollerKqueueExt};

use super::{Poller, WaitHandle};
use crate::sys::fallback::FOREVER;

#[derive(Debug)]
pub struct Timer(Poller);

impl Timer {
    pub fn construct() -> io::Result<Self> {
        Poller::construct().map(Self)
    }

    pub fn set(&self, after: Duration) {
        let timer = kqueue::Timer { id: 0, timeout: after.min(FOREVER) };
        _ = self.0.0.delete_filter(timer);
        _ = self.0.0.add_filter(timer, 0, PollMode::Oneshot);
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.wait_handle()
    }
}
