//! In place of copying to and from another process. Reads and writes go in packets here.

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicUsize;

use crate::Sge;
use crate::os::{Handle, Link};

pub(crate) const HAS_PEER_MEMORY: bool = false;

pub(crate) fn handle_number(_: &Handle) -> u32 {
    0
}

/// There is none.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Process {}

impl Process {
    pub(crate) fn of(_: &Link) -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub(crate) fn shared_memory(self, _number: u32, _label: &str) -> io::Result<Handle> {
        match self {}
    }

    pub(crate) fn find_shared_memory(self, _label: &str) -> io::Result<Handle> {
        match self {}
    }

    pub(crate) fn word(self, _address: u64) -> io::Result<u64> {
        match self {}
    }

    pub(crate) fn copy(self, _: Sge, _: &[AtomicUsize; 2], _is_write: bool) -> io::Result<usize> {
        match self {}
    }
}

/// Nobody copies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copier(pub(crate) u64);

impl Copier {
    pub(crate) fn this_process() -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub(crate) fn this_thread() -> u32 {
        0
    }

    pub(crate) fn has_ended(self, _thread: u32) -> bool {
        true
    }

    pub(crate) fn is_held(self, _thread: u32) -> bool {
        false
    }
}
