//! Stands in front of the libc functions that unmap memory, and marks its registrations as stale.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;

use crate::memory;
use crate::process::Process;

/// Freeing less than this gives no pages back to the system.
const LARGE: usize = 64 << 10;

fn pages(at: *mut c_void, len: usize) -> Range<usize> {
    let len = len.checked_next_multiple_of(rustix::param::page_size()).unwrap_or(usize::MAX);
    at as usize..(at as usize).saturating_add(len)
}

fn gone(range: impl FnOnce() -> Range<usize>) {
    if let Some(process) = Process::current() {
        process.pins.mark_unmapped(range(), |_| true);
    }
}

/// Runs `give_back`, inside which the allocator may unmap `block` by a way that has no symbol.
unsafe fn watching<T>(block: *mut c_void, give_back: impl FnOnce() -> T) -> T {
    let Some(process) = Process::current() else { return give_back() };
    // SAFETY: the caller is about to free `block`, so it is the allocator's, or null.
    let len = unsafe { libc::malloc_usable_size(block) };
    let result = give_back();
    if len >= LARGE {
        // SAFETY: it points to this thread's `errno`, which `free` must leave as it was.
        let (errno, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
        let is_gone = |part: Range<usize>| !memory::is_mapped(part.start, part.len());
        process.pins.mark_unmapped(block as usize..block as usize + len, is_gone);
        // SAFETY: `errno` is this thread's, and lives as long as the thread.
        unsafe { *errno = before };
    }
    result
}

type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, i64) -> *mut c_void;
type Mremap = unsafe extern "C" fn(*mut c_void, usize, usize, c_int, ...) -> *mut c_void;

/// Whatever was registered where the new mapping lies is gone, even if that went unseen.
// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    len: usize,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    let mapped = match next!(mmap as Mmap) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(at, len, prot, flags, fd, offset) },
        // SAFETY: this is the system call that the program asked for, with its arguments.
        None => unsafe { libc::syscall(libc::SYS_mmap, at, len, prot, flags, fd, offset) as _ },
    };
    if mapped != libc::MAP_FAILED {
        gone(|| pages(mapped, len));
    }
    mapped
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    at: *mut c_void,
    len: usize,
    prot: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    // SAFETY: this is libc's function that the program called, with its arguments.
    unsafe { mmap(at, len, prot, flags, fd, offset) }
}

/// Marks the range first: afterwards another thread could have registered new memory there.
// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(at: *mut c_void, len: usize) -> c_int {
    gone(|| {
        if (at as usize).is_multiple_of(rustix::param::page_size()) { pages(at, len) } else { 0..0 }
    });
    match next!(munmap as unsafe extern "C" fn(*mut c_void, usize) -> c_int) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(at, len) },
        // SAFETY: this is the system call that the program asked for, with its arguments.
        None => unsafe { libc::syscall(libc::SYS_munmap, at, len) as _ },
    }
}

/// `to` is variadic in C, which on Linux is passed as any other argument is.
// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    at: *mut c_void,
    len: usize,
    new_len: usize,
    flags: c_int,
    to: *mut c_void,
) -> *mut c_void {
    let moved = match next!(mremap as Mremap) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(at, len, new_len, flags, to) },
        // SAFETY: this is the system call that the program asked for, with its arguments.
        None => unsafe { libc::syscall(libc::SYS_mremap, at, len, new_len, flags, to) as _ },
    };
    if moved == at {
        gone(|| pages(at, len.min(new_len)).end..pages(at, len.max(new_len)).end);
    } else if moved != libc::MAP_FAILED {
        gone(|| pages(at, len));
        gone(|| pages(moved, new_len));
    }
    moved
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    if let Some(next) = next!(free as unsafe extern "C" fn(*mut c_void)) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        unsafe { watching(block, || next(block)) }
    }
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    let next = next!(realloc as unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void);
    // SAFETY: this is libc's function that the program called, with its arguments.
    next.map_or(ptr::null_mut(), |next| unsafe { watching(block, || next(block, len)) })
}
