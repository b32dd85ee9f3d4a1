//! A range of memory as the device reaches it: through `/proc/PID/mem`, or through a dmabuf.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

#[derive(Clone)]
pub struct Span {
    pub file: Rc<File>,
    pub at: u64,
    pub len: u64,
}

impl Span {
    /// Returns the `len` bytes at `offset`, if they are all inside.
    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let is_inside = offset.checked_add(len)? <= self.len;
        is_inside.then(|| Self { file: self.file.clone(), at: self.at + offset, len })
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, self.at + offset)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.at + offset)
    }
}

/// The memory of a process that has ended takes and gives no bytes, without an error number.
pub fn is_process_gone(error: &io::Error) -> bool {
    error.raw_os_error().is_none()
}
