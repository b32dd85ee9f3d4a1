//! Checks and limits on this process's own memory.

use std::io;
use std::ops::Range;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::maps;

/// Up to this length, faulting the pages in costs less than reading the list of mappings.
const POPULATE_LIMIT: usize = 1 << 20;

/// Checks that all of `range` is mapped and readable, and also writable if `is_written`.
///
/// # Errors
/// `EFAULT` if it is not, as from an adapter's driver. Another error if `/proc` cannot be read.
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

/// Returns the NUMA node of the page at `address`, if that is mapped and the kernel tells.
pub fn numa_node(address: usize) -> Option<usize> {
    const MPOL_F_NODE_AND_ADDR: libc::c_ulong = 3;
    let (mut node, none): (libc::c_int, libc::c_ulong) = (-1, 0);
    // SAFETY: with no node mask, the call writes only `node`. The kernel checks the address.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &mut node, none, none, address, MPOL_F_NODE_AND_ADDR)
    };
    node.try_into().ok()
}

fn populate(range: &Range<usize>, is_written: bool) -> bool {
    let advice = if is_written { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let start = range.start - range.start % rustix::param::page_size();
    // SAFETY: this advice changes no content, and the kernel checks the range.
    unsafe { libc::madvise(start as *mut _, range.end - start, advice) == 0 }
}

/// Returns the allocator's free pages to the system. glibc keeps those that lie below one in use.
pub fn trim_heap() {
    // SAFETY: `malloc_trim` takes no pointer, and releases only free pages.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Returns how many bytes this process may register (`RLIMIT_MEMLOCK`), if it has a limit.
pub fn lockable_bytes() -> Option<usize> {
    let is_exempt =
        capabilities(None).is_ok_and(|has| has.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?.try_into().ok()
}
