//! Access to registered memory, in this process and in others.

use std::{io, ptr};

use rustix::io::Errno;

use crate::Result;

/// Memory that a live registration covers, or a buffer of the emulator's own.
#[derive(Clone, Copy, Default)]
pub struct Span {
    at: usize,
    len: usize,
}

impl Span {
    /// # Safety
    /// While the span is in use the memory stays mapped, and whatever is written to it is expected.
    pub unsafe fn new(at: usize, len: usize) -> Self {
        Self { at, len }
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// What follows the first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { at: self.at + count, len: self.len - count }
    }

    /// Copies as much of `from` as fits, and says how much that was.
    pub fn fill(self, from: Self) -> usize {
        let len = self.len.min(from.len);
        // SAFETY: both spans are mapped and at least that long.
        unsafe { copy(from.at as _, self.at as _, len) };
        len
    }

    /// Copies as much of `bytes` as fits.
    pub fn write(self, bytes: &[u8]) {
        self.fill(Self { at: bytes.as_ptr() as usize, len: bytes.len() });
    }

    /// Copies as much as fits into `bytes`, and says how much that was.
    pub fn read(self, bytes: &mut [u8]) -> usize {
        Self { at: bytes.as_mut_ptr() as usize, len: bytes.len() }.fill(self)
    }

    /// Copies between this span and `remote` in process `pid`.
    pub fn exchange(mut self, pid: u32, mut remote: usize, is_write: bool) -> io::Result<()> {
        let call = if is_write { libc::process_vm_writev } else { libc::process_vm_readv };
        while self.len > 0 {
            let vector = |at: usize| libc::iovec { iov_base: at as _, iov_len: self.len };
            // SAFETY: the kernel checks both ranges, and both owners registered theirs for this.
            let done = unsafe { call(pid as _, &vector(self.at), 1, &vector(remote), 1, 0) };
            let done = usize::try_from(done).map_err(|_| io::Error::last_os_error())?;
            (self, remote) = (self.skip(done), remote + done);
        }
        Ok(())
    }
}

/// Short copies stay out of libc, where a profile would count them as the program's.
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    unsafe fn by<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        for at in (0..last).step_by(size_of::<T>()).chain([last]) {
            // SAFETY: the caller has `len` bytes on both sides, which hold at least one `T`.
            unsafe {
                to.add(at).cast::<T>().write_unaligned(from.add(at).cast::<T>().read_unaligned())
            }
        }
    }
    // SAFETY: the caller has `len` bytes on both sides.
    unsafe {
        match len {
            0 => {}
            1..4 => by::<u8>(from, to, len),
            4..16 => by::<u32>(from, to, len),
            16..=256 => by::<u128>(from, to, len),
            _ => ptr::copy(from, to, len),
        }
    }
}

fn pages(at: usize, len: usize) -> (*mut libc::c_void, usize) {
    let offset = at % rustix::param::page_size();
    ((at - offset) as _, len.saturating_add(offset))
}

/// Faults the pages in as pinning would, and fails where pinning would.
pub fn populate(at: usize, len: usize, is_writable: bool) -> Result<()> {
    let advice = if is_writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let (start, span) = pages(at, len);
    // SAFETY: this advice changes no content.
    let is_taken = |len| unsafe { libc::madvise(start, len, advice) } == 0;
    // Kernels before 5.14 refuse the advice even for no pages.
    (is_taken(span) || !is_taken(0) && is_mapped(at, len)).then_some(()).ok_or(Errno::FAULT)
}

pub fn is_mapped(at: usize, len: usize) -> bool {
    let (start, span) = pages(at, len);
    // SAFETY: with this flag the call only checks the range.
    unsafe { libc::syscall(libc::SYS_msync, start, span, libc::MS_ASYNC) == 0 }
}
