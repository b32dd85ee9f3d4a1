//! In place of watching a peer's process.

use std::io;

use crate::ipc::{Link};
use crate::wait::{Poller};

/// Is never ready: here only the end of a link shows a death.
#[derive(Debug)]
pub struct PidFd;

impl PidFd {
    pub fn construct(_: &Link) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn watch(&self, _: &Poller, _key: u64) {}

    pub fn unwatch(&self, _: &Poller) {}
}
