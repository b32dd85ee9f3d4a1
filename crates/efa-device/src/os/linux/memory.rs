//! This process's own memory.

use std::ops::Range;
use std::{fs, io};

use rustix::io::Errno;

/// Up to this length, faulting the pages in costs less than reading the list of mappings.
const POPULATE_LIMIT: usize = 1 << 20;

/// Fails with `EFAULT`, as an adapter's driver does, unless all of `range` is mapped and readable,
/// and writable if that is asked.
pub fn check_mapped(range: Range<usize>, is_written: bool) -> io::Result<()> {
    if range.is_empty() || (range.len() <= POPULATE_LIMIT && populate(&range, is_written)) {
        return Ok(());
    }
    let (maps, mut next) = (fs::read("/proc/self/maps")?, range.start);
    let needed = if is_written { "rw" } else { "r" };
    for line in String::from_utf8_lossy(&maps).lines() {
        let address = |text| usize::from_str_radix(text, 16).map_err(io::Error::other);
        let Some((start, rest)) = line.split_once('-') else { continue };
        let Some((end, rights)) = rest.split_once(' ') else { continue };
        if (address(start)?..address(end)?).contains(&next) && rights.starts_with(needed) {
            next = address(end)?;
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
