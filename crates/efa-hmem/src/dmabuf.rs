//! An accelerator's memory as a file descriptor, by which an adapter's driver reaches it.

use std::ffi::c_int;

use crate::library::Status;

type Closer = unsafe extern "system" fn(c_int) -> Status;

/// A range of an accelerator's memory as a dmabuf. Dropping it closes the descriptor.
#[derive(Debug)]
pub struct Dmabuf {
    fd: c_int,
    offset: u64,
    /// The runtime's own function for closing the descriptor.
    closer: Option<Closer>,
}

impl Dmabuf {
    /// # Safety
    /// `fd` is open, and nothing else owns it.
    pub(crate) unsafe fn construct(fd: c_int, offset: u64, closer: Option<Closer>) -> Self {
        Self { fd, offset, closer }
    }

    /// Returns the file descriptor.
    pub fn fd(&self) -> i32 {
        self.fd
    }

    /// Returns the offset of the range within the dmabuf.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl Drop for Dmabuf {
    fn drop(&mut self) {
        // SAFETY: `self` owns the descriptor.
        unsafe {
            match self.closer {
                Some(close) => _ = close(self.fd),
                #[cfg(target_os = "linux")]
                None => rustix::io::close(self.fd),
                // Only Linux has dmabufs.
                #[cfg(not(target_os = "linux"))]
                None => {}
            }
        }
    }
}
