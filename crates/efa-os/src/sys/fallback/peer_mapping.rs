//! A stub. On these systems no process maps another's memory.

use std::io;
use std::ops::Range;

use super::Process;
use crate::memory::FileRange;

#[derive(Debug)]
pub struct PeerMapping {
    process: Process,
    pub is_writable: bool,
    pub is_sealed: bool,
}

impl PeerMapping {
    pub fn construct(process: Process, _: FileRange, _len: usize) -> io::Result<Self> {
        match process {}
    }

    pub fn construct_by_address(process: Process, _: Range<usize>) -> io::Result<Self> {
        match process {}
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match self.process {}
    }
}
