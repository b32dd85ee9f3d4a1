//! A waitable flag: an eventfd.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

use super::WaitHandle;

/// A handle that is ready from `set` until `reset`.
#[derive(Debug)]
pub struct Event(OwnedFd);

impl Event {
    pub fn construct() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn set(&self) {
        _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
