//! A waitable flag: a kqueue with only its user event.

use std::io;

use super::{Poller, WaitHandle};

#[derive(Debug)]
pub struct Event(Poller);

impl Event {
    pub fn construct() -> io::Result<Self> {
        Poller::construct().map(Self)
    }

    pub fn set(&self) {
        _ = self.0.0.notify();
    }

    pub fn reset(&self) {
        self.0.refresh();
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.wait_handle()
    }
}
