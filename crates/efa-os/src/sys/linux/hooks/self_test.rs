//! A test that each of libc's memory functions reaches the log, whoever else has hooked it.

use std::ffi::{c_long, c_void};
use std::{io, ptr, thread};

use super::call_log;

/// Other threads' calls can push ours out of the log.
const ATTEMPTS: usize = 100;

const CALLS: [(&str, c_long, usize); 6] = [
    ("mmap", libc::SYS_mmap, 1),
    ("madvise or syscall", libc::SYS_madvise, 2),
    ("mprotect", libc::SYS_mprotect, 1),
    ("mremap", libc::SYS_mremap, 1),
    ("shmat", libc::SYS_shmat, 1),
    ("munmap", libc::SYS_munmap, 1),
];

pub(super) fn run() -> io::Result<()> {
    for _ in 0..ATTEMPTS {
        if let Some(logged) = attempt()? {
            let count = |number| logged.iter().filter(|&&other| other == number).count();
            return match CALLS.iter().find(|(_, number, times)| count(*number) < *times) {
                Some((name, ..)) => Err(io::Error::other(format!("{name} bypasses the hooks"))),
                None => Ok(()),
            };
        }
        thread::yield_now();
    }
    Err(io::Error::other("the hooks could not be tested"))
}

/// Calls each function on a new page, and returns the system calls logged for that page.
fn attempt() -> io::Result<Option<Vec<c_long>>> {
    let Some(before) = call_log::count() else { return Ok(None) };
    let page = call_each()?.addr();
    let mut logged = Vec::new();
    let collect = |call: call_log::Call| {
        logged
            .extend((call.result == page || call.arguments.contains(&page)).then_some(call.number));
    };
    let is_whole = call_log::count().is_some_and(|after| call_log::read(before..after, collect));
    Ok(is_whole.then_some(logged))
}

fn call_each() -> io::Result<*mut c_void> {
    let (len, flags) = (rustix::param::page_size(), libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: all calls are about a new page, which nothing refers to. No segment has the id -1.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), len, libc::PROT_READ, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(page, len, libc::MADV_DONTNEED);
        libc::syscall(libc::SYS_madvise, page, len, libc::MADV_DONTNEED);
        libc::mprotect(page, len, libc::PROT_NONE);
        libc::mremap(page, len, len, 0);
        libc::shmat(-1, page, 0);
        libc::munmap(page, len);
        Ok(page)
    }
}
