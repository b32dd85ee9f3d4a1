//! Replacing one instruction while other threads may run it.
//!
//! No instruction is written in place: its page is exchanged for a copy, which the kernel does at
//! once for all threads. So no page is ever both writable and executable.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{io, ptr, slice};

use super::arch;
use crate::sys::linux::maps::{self, pages_of};

/// Redirects the instruction at `at` to a stub, which is never freed.
///
/// # Safety
/// [`arch::find`] returned `at` as replaceable, and its pages have `protection` and stay mapped.
pub(super) unsafe fn redirect(memory: &File, at: usize, protection: i32) -> io::Result<()> {
    let page = rustix::param::page_size();
    let pages = pages_of(&(at..at + arch::JUMP_LEN), page);
    let mut code = vec![0; pages.len()];
    memory.read_exact_at(&mut code, pages.start as u64)?;
    let instruction = &mut code[at - pages.start..][..arch::JUMP_LEN];
    let stub = map_near(at, page)?;
    // SAFETY: `map_near` has just mapped this page, writable, and no other code knows of it.
    unsafe { fill(stub, &arch::stub(stub, at, instruction), libc::PROT_READ | libc::PROT_EXEC) }?;
    instruction.copy_from_slice(&arch::jump(at, stub));
    let (copy, len) = (map(0, pages.len())?, pages.len());
    let [from, to] = [copy, pages.start].map(ptr::with_exposed_provenance_mut::<libc::c_void>);
    // SAFETY: the copy is a new writable mapping. It behaves as the original did, from whichever
    // instruction a thread is at.
    let moved = unsafe {
        fill(copy, &code, protection)?;
        libc::mremap(from, len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, to)
    };
    (moved == to).then_some(()).ok_or_else(io::Error::last_os_error)
}

/// # Safety
/// `at` is writable for that length, and nothing else refers to its pages.
unsafe fn fill(at: usize, code: &[u8], protection: i32) -> io::Result<()> {
    let at = ptr::with_exposed_provenance_mut::<u8>(at);
    // SAFETY: the contract makes the range writable and unaliased. The kernel flushes the
    // instruction cache for pages that become executable.
    let code = unsafe {
        slice::from_raw_parts_mut(at, code.len()).copy_from_slice(code);
        libc::mprotect(at.cast(), code.len(), protection)
    };
    (code == 0).then_some(()).ok_or_else(io::Error::last_os_error)
}

fn map(hint: usize, len: usize) -> io::Result<usize> {
    let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: without `MAP_FIXED`, the hint replaces no mapping.
    match unsafe { libc::mmap(ptr::without_provenance_mut(hint), len, rights, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        at => Ok(at.expose_provenance()),
    }
}

/// Maps a page within reach of a jump from `at`.
fn map_near(at: usize, page: usize) -> io::Result<usize> {
    let all = maps::list()?.collect::<io::Result<Vec<_>>>()?;
    let gaps = all.windows(2).filter(|pair| pair[0].pages.end < pair[1].pages.start);
    let mut hints =
        Vec::from_iter(gaps.flat_map(|pair| [pair[0].pages.end, pair[1].pages.start - page]));
    let is_near = |place: usize| place.abs_diff(at) < arch::REACH - page;
    hints.sort_by_key(|hint| hint.abs_diff(at));
    for hint in hints.into_iter().take_while(|&hint| is_near(hint)) {
        match map(hint, page)? {
            place if is_near(place) => return Ok(place),
            // SAFETY: `map` has just returned this page, and nothing refers to it.
            place => unsafe { libc::munmap(ptr::without_provenance_mut(place), page) },
        };
    }
    Err(io::Error::other("no address near libc is free"))
}
