//! A stub for the wake socket. On these systems wake-ups travel over links.

use std::io::{self, ErrorKind};

use crate::wait::Poller;

#[derive(Debug)]
pub struct WakeSocket;

impl WakeSocket {
    pub fn construct() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn id(&self) -> u64 {
        0
    }

    pub fn watch(&self, _: &Poller, _key: u64) -> io::Result<()> {
        Ok(())
    }

    pub fn clear(&self) {}

    pub fn try_wake(&self, _id: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn wake(&self, _id: u64) {}

    pub fn flush(&self) -> bool {
        true
    }
}
