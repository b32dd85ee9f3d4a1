//! Another process's memory as a file (`/proc/PID/mem`). The kernel checks the permission when that is
//! opened, so a short access costs little more than half of a cross-memory copy.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Process;

/// How many descriptors a process spends on such files, however many peers it has.
const MAX_OPEN: usize = 8;

static g_open: AtomicUsize = AtomicUsize::new(0);

/// The memory that a process had when this was opened. After an exit or an `exec`, it is empty.
#[derive(Debug)]
pub struct MemoryFile(File);

impl MemoryFile {
    /// Opens the memory of `process`.
    ///
    /// # Errors
    /// Eight are open already, or the kernel forbids the access.
    pub fn construct(process: Process) -> io::Result<Self> {
        g_open
            .fetch_update(Relaxed, Relaxed, |open| (open < MAX_OPEN).then_some(open + 1))
            .or(Err(ErrorKind::QuotaExceeded))?;
        let file =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", process.id()));
        file.map(Self).inspect_err(|_| _ = g_open.fetch_sub(1, Relaxed))
    }

    /// Copies between the remote address `there` and the local address and length in `here`, which
    /// the kernel reads only once the call has begun. Returns how many bytes moved.
    ///
    /// # Errors
    /// A range is not mapped.
    ///
    /// # Safety
    /// If `is_write`, `here` is readable. Otherwise it is writable, and no reference to it exists.
    #[inline]
    pub unsafe fn copy(
        &self,
        here: &[AtomicUsize; 2],
        there: u64,
        is_write: bool,
    ) -> io::Result<usize> {
        let call = if is_write { libc::SYS_pwritev } else { libc::SYS_preadv };
        // SAFETY: `here` has the layout of an iovec, and this function's contract allows the access
        // to its range. The offset is passed in two halves, of which 64-bit kernels use the first.
        let copied = unsafe {
            libc::syscall(
                call,
                self.0.as_raw_fd(),
                here.as_ptr(),
                1,
                there as usize,
                (there >> 32) as usize,
            )
        };
        usize::try_from(copied).map_err(|_| io::Error::last_os_error())
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        g_open.fetch_sub(1, Relaxed);
    }
}
