//! A stub. On these systems no process maps another's memory.

use std::io::{self, ErrorKind};
use std::ops::Range;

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
