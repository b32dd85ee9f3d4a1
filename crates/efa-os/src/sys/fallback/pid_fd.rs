//! A stub for the pidfd. On these systems only the closing of a link shows a peer's exit.

use std::io;

use crate::ipc::Link;
use crate::wait::Poller;

#[derive(Debug)]
pub struct PidFd;

impl PidFd {
    pub fn construct(_: &Link) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn watch(&self, _: &Poller, _key: u64) {}

    pub fn unwatch(&self, _: &Poller) {}
}
