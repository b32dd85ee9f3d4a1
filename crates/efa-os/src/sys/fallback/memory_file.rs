//! A stub. These systems have no `/proc/PID/mem`.

#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::io;
use std::sync::atomic::AtomicUsize;

use super::Process;

#[derive(Debug)]
pub enum MemoryFile {}

impl MemoryFile {
    pub fn construct(process: Process) -> io::Result<Self> {
        match process {}
    }

    pub unsafe fn copy(&self, _: &[AtomicUsize; 2], _: u64, _is_write: bool) -> io::Result<usize> {
        match *self {}
    }
}
