//! A stub for the watch on an exit pipe. On these systems each connection keeps its link.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::ipc::Link;
use crate::process::ExitPipeId;
use crate::wait::Poller;

#[derive(Debug)]
pub enum ExitWatch {}

impl ExitWatch {
    pub fn construct(_: &Link, _: ExitPipeId) -> io::Result<Arc<Self>> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn watch(&self, _: &Poller, _key: u64) -> io::Result<()> {
        match *self {}
    }

    pub fn unwatch(&self, _: &Poller) {
        match *self {}
    }
}
