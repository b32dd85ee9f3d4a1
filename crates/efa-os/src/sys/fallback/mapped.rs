//! Stubs for memory that peers map. On these systems no process reaches another's memory.

#![allow(unsafe_code, clippy::missing_safety_doc)]

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::Process;
use crate::memory::FileRange;

#[derive(Debug)]
pub enum MappablePages {}

impl MappablePages {
    pub fn construct(_len: usize) -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        match *self {}
    }

    pub fn locate(_: Range<usize>) -> Option<FileRange> {
        None
    }
}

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

#[derive(Clone, Copy, Debug)]
pub enum Restartable {}

type Guard<'a> = (&'a AtomicU64, u64);

impl Restartable {
    pub fn of_this_thread() -> Option<Self> {
        None
    }

    pub unsafe fn copy(self, _: Guard<'_>, _: *const u8, _: *mut u8, _len: usize) -> bool {
        match self {}
    }

    pub unsafe fn fetch_add(self, _: Guard<'_>, _: *mut u64, _: u64) -> Option<u64> {
        match self {}
    }

    pub unsafe fn compare_exchange(self, _: Guard<'_>, _: *mut u64, _: u64, _: u64) -> Option<u64> {
        match self {}
    }
}
