//! What pinning does to the pages of this process.

use rustix::io::Errno;

use crate::Result;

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
