//! In place of watching a peer's process.

use std::io;

use crate::os::{Link, Poller};

/// Is never ready: here only the end of a link shows a death.
#[derive(Debug)]
pub(crate) struct Pulse;

impl Pulse {
    pub(crate) fn construct(_: &Link) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn watch(&self, _: &Poller, _key: u64) {}

    pub(crate) fn unwatch(&self, _: &Poller) {}
}
