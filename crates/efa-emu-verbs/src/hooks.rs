//! Stands in front of the libc functions that unmap memory, and marks its registrations as stale.
//!
//! Each calls the next definition rather than the kernel, because libfabric and UCX patch libc's.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::memory;
use crate::process::Process;

/// Freeing less than this gives no pages back to the system.
const LARGE: usize = 64 << 10;

/// The definition of `$name` that this library hides.
macro_rules! next {
    ($name:literal as $type:ty) => {{
        static g_next: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
        // SAFETY: that is the function's type in libc.
        unsafe { std::mem::transmute::<*mut c_void, Option<$type>>(resolve(&g_next, $name)) }
    }};
}

/// Null if `dlsym` itself is the caller, by way of the allocator.
fn resolve(next: &AtomicPtr<c_void>, name: &CStr) -> *mut c_void {
    thread_local!(static g_is_resolving: AtomicBool = const { AtomicBool::new(false) });
    if next.load(Relaxed).is_null() && !g_is_resolving.with(|flag| flag.swap(true, Relaxed)) {
        // SAFETY: `name` is a C string.
        next.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
        g_is_resolving.with(|flag| flag.store(false, Relaxed));
    }
    next.load(Relaxed)
}

fn pages(at: *mut c_void, len: usize) -> Range<usize> {
    let len = len.checked_next_multiple_of(rustix::param::page_size()).unwrap_or(usize::MAX);
    at as usize..(at as usize).saturating_add(len)
}

fn gone(range: impl FnOnce() -> Range<usize>) {
    if let Some(process) = Process::current() {
        process.tables.unmapped(range(), |_| true);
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
        process.tables.unmapped(block as usize..block as usize + len, is_gone);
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
    let mapped = match next!(c"mmap" as Mmap) {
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
    match next!(c"munmap" as unsafe extern "C" fn(*mut c_void, usize) -> c_int) {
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
    let moved = match next!(c"mremap" as Mremap) {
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
    if let Some(next) = next!(c"free" as unsafe extern "C" fn(*mut c_void)) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        unsafe { watching(block, || next(block)) }
    }
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, len: usize) -> *mut c_void {
    let next = next!(c"realloc" as unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void);
    // SAFETY: this is libc's function that the program called, with its arguments.
    next.map_or(ptr::null_mut(), |next| unsafe { watching(block, || next(block, len)) })
}
