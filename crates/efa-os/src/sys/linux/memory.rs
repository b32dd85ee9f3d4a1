//! This process's own memory.

use std::io;
use std::ops::Range;

use rustix::io::Errno;

use super::maps;

/// Up to this length, faulting the pages in costs less than reading the list of mappings.
const POPULATE_LIMIT: usize = 1 << 20;

/// Fails with `EFAULT`, as an adapter's driver does, unless all of `range` is mapped and readable,
/// and writable if that is asked.
pub fn check_mapped(range: Range<usize>, is_written: bool) -> io::Result<()> {
    if range.is_empty() || (range.len() <= POPULATE_LIMIT && populate(&range, is_written)) {
        return Ok(());
    }
    let needed = libc::PROT_READ | if is_written { libc::PROT_WRITE } else { 0 };
    let mut next = range.start;
    for vma in maps::list()? {
        let vma = vma?;
        if vma.pages.contains(&next) && vma.protection & needed == needed {
            next = vma.pages.end;
        }
    }
    if next >= range.end { Ok(()) } else { Err(Errno::FAULT.into()) }
}

fn populate(range: &Range<usize>, is_written: bool) -> bool {
    let advice = if is_written { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let start = range.start - range.start % rustix::param::page_size();
    // SAFETY: this advice changes no content, and the kernel checks the range.
    unsafe { libc::madvise(start as *mut _, range.end - start, advice) == 0 }
}

/// Returns the allocator's free pages to the system. glibc keeps those that lie below one in use.
pub fn trim_heap() {
    // SAFETY: it has no conditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
