//! Stubs for cross-memory attach. On these systems RMA between processes travels in packets.

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicUsize;

use crate::ipc::{Handle, Link};

pub const HAS_PEER_MEMORY: bool = false;

pub fn handle_number(_: &Handle) -> u32 {
    0
}

#[derive(Clone, Copy, Debug)]
pub enum Process {}

impl Process {
    pub fn of(_: &Link) -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn shared_memory(self, _number: u32, _label: &str) -> io::Result<Handle> {
        match self {}
    }

    pub fn inode(self, _number: u32) -> io::Result<u64> {
        match self {}
    }

    pub fn find_shared_memory(self, _label: &str) -> io::Result<Handle> {
        match self {}
    }

    pub fn read_u64(self, _address: u64) -> io::Result<u64> {
        match self {}
    }

    #[allow(unsafe_code, clippy::missing_safety_doc)]
    pub unsafe fn copy(
        self,
        _: std::ops::Range<usize>,
        _: &[AtomicUsize; 2],
        _is_write: bool,
    ) -> io::Result<usize> {
        match self {}
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(pub u64);

impl ProcessId {
    pub fn this_process() -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn this_thread() -> u32 {
        0
    }

    pub fn has_exited(self) -> bool {
        true
    }

    pub fn has_ended(self, _thread: u32) -> bool {
        true
    }

    pub fn is_runnable(self, _thread: u32) -> bool {
        false
    }

    pub fn is_blocked(self, _thread: u32) -> bool {
        false
    }
}
