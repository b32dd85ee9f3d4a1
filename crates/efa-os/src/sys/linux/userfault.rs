//! Linux's userfaultfd, used only for its events about changes to the address space.
//!
//! Ranges are registered for write protection, but no page is ever protected. So no page fault is
//! delivered to us, and the kernel's own accesses work as before.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

use super::unmap_log::EVERYTHING;

/// `UFFD_USER_MODE_ONLY`, with which a userfaultfd needs no privilege.
const USER_MODE_ONLY: c_int = 1;
const VERSION: u64 = 0xaa;
const MODE_WRITE_PROTECT: u64 = 2;

const API: u32 = 0xc018_aa3f;
const REGISTER: u32 = 0xc020_aa00;
const CONTINUE: u32 = 0xc020_aa07;

/// Events for `mremap`; for `MADV_DONTNEED` and `MADV_FREE`; for `munmap`, `brk` and `MAP_FIXED`.
const FEATURE_EVENTS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const FEATURE_OF_LINUX_5_18: u64 = 1 << 11;

const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

/// The state of a range, according to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RangeState {
    /// The range lies in one registered mapping, and every event so far has been read.
    Registered,
    /// Some thread has changed a registered mapping, and that event may be unread.
    Changing,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Userfault(pub(super) OwnedFd);

impl Userfault {
    pub(super) fn construct() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer.
        let userfault = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: the kernel has just opened this descriptor, and nothing else owns it.
            fd => Self(unsafe { OwnedFd::from_raw_fd(fd as c_int) }),
        };
        let [_, features, ..] = userfault.ioctl(API, [VERSION, FEATURE_EVENTS, 0, 0])?;
        // Older kernels stop saying `Changing` when the first of several changes has been read.
        if features & FEATURE_OF_LINUX_5_18 == 0 && kernel_version() < Some((5, 15)) {
            return Err(io::Error::other("the kernel is older than Linux 5.15"));
        }
        Ok(userfault)
    }

    /// Registers `pages`. A thread that unmaps them then blocks until [`read`](Self::read) runs.
    pub(super) fn register(&self, pages: &Range<usize>) -> io::Result<()> {
        self.ioctl(REGISTER, [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0])?;
        Ok(())
    }

    /// Issues `UFFDIO_CONTINUE`, which always fails on anonymous memory. The errno tells which of
    /// the kernel's checks failed, and those take the same time for any length.
    pub(super) fn range_state(&self, pages: &Range<usize>) -> RangeState {
        match self.ioctl(CONTINUE, [pages.start as u64, pages.len() as u64, 0, 0]) {
            Err(Errno::INVAL) => RangeState::Registered,
            Err(Errno::AGAIN) => RangeState::Changing,
            _ => RangeState::Unknown,
        }
    }

    /// Reads the next event, if there is one, and returns the range that lost its pages.
    pub(super) fn read(&self) -> Result<Option<Range<usize>>, Errno> {
        let mut message = [[0; 8]; 4];
        match rustix::io::read(&self.0, message.as_flattened_mut()) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            result => result?,
        };
        let [_, start, end, len] = message.map(|word| u64::from_ne_bytes(word) as usize);
        match message[0][0] {
            EVENT_REMAP => Ok(Some(start..start.saturating_add(len))),
            EVENT_REMOVE | EVENT_UNMAP => Ok(Some(start..end)),
            _ => Ok(Some(EVERYTHING)),
        }
    }

    /// Closes the userfaultfd, and leaves a duplicate of `inert` under its number. Every later
    /// request then fails, where after a `close` it could reach whatever was opened next.
    pub(super) fn disconnect(&self, inert: BorrowedFd<'_>) {
        // SAFETY: the number that is replaced is ours, and stays open.
        unsafe { libc::dup3(inert.as_raw_fd(), self.0.as_raw_fd(), libc::O_CLOEXEC) };
    }

    fn ioctl(&self, request: u32, mut words: [u64; 4]) -> Result<[u64; 4], Errno> {
        // SAFETY: each of our requests takes at most four words, and changes no content of memory.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, words.as_mut_ptr()) } {
            0 => Ok(words),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().ok()?.split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
