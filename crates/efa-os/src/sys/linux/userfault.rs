//! Linux's userfaultfd, used only for its reports of changes to the address space.
//!
//! Ranges are registered for write protection, and no page is ever protected. So no page fault
//! comes to us, and the kernel's own accesses go on as before.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;

use super::unmap_log::EVERYTHING;

/// Needs no privilege.
const USER_MODE_ONLY: c_int = 1;
const VERSION: u64 = 0xaa;
const MODE_WRITE_PROTECT: u64 = 2;

const API: u32 = 0xc018_aa3f;
const REGISTER: u32 = 0xc020_aa00;
const CONTINUE: u32 = 0xc020_aa07;

/// Of `mremap`; of `MADV_DONTNEED` and `MADV_FREE`; of `munmap`, `brk` and `MAP_FIXED`.
const FEATURE_EVENTS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const FEATURE_OF_LINUX_5_18: u64 = 1 << 11;

const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

/// What the kernel says of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It lies in one registered mapping, and every change so far has been read.
    Registered,
    /// Some thread has changed a registered mapping, and its report may not have been read.
    Changing,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Userfault(OwnedFd);

impl Userfault {
    pub(super) fn construct() -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer, and the descriptor that it returns is ours.
        let userfault = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: as above.
            fd => Self(unsafe { OwnedFd::from_raw_fd(fd as c_int) }),
        };
        let [_, features, ..] = userfault.ask(API, [VERSION, FEATURE_EVENTS, 0, 0])?;
        // Older kernels stop saying `Changing` when the first of several changes has been read.
        if features & FEATURE_OF_LINUX_5_18 == 0 && kernel_version() < Some((5, 15)) {
            return Err(io::Error::other("the kernel is older than Linux 5.15"));
        }
        Ok(userfault)
    }

    /// From now on, whoever changes these pages waits until [`read`](Self::read) has reported it.
    pub(super) fn register(&self, pages: &Range<usize>) -> io::Result<()> {
        self.ask(REGISTER, [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0])?;
        Ok(())
    }

    /// Asks to resolve a minor fault, which anonymous memory cannot have. The kernel's refusal
    /// says how far its checks got, and they take the same time for any length.
    pub(super) fn standing(&self, pages: &Range<usize>) -> Standing {
        match self.ask(CONTINUE, [pages.start as u64, pages.len() as u64, 0, 0]) {
            Err(Errno::INVAL) => Standing::Registered,
            Err(Errno::AGAIN) => Standing::Changing,
            _ => Standing::Unknown,
        }
    }

    /// The next range that has lost its pages, if there is one.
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

    /// Lets go of the kernel's object, and leaves a copy of `inert` under its number. Every later
    /// request fails, where after a `close` it could reach whatever was opened next.
    pub(super) fn disconnect(&self, inert: BorrowedFd<'_>) {
        // SAFETY: the number that is replaced is ours, and stays open.
        unsafe { libc::dup3(inert.as_raw_fd(), self.0.as_raw_fd(), libc::O_CLOEXEC) };
    }

    fn ask(&self, request: u32, mut words: [u64; 4]) -> Result<[u64; 4], Errno> {
        // SAFETY: each of our requests takes at most four words, and changes no content of memory.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, words.as_mut_ptr()) } {
            0 => Ok(words),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().ok()?.split(['.', '-']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
