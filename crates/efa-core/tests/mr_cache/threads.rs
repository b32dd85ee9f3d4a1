//! Other threads and processes.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, ptr, thread};

use efa_core::Access;

use crate::rig::*;

/// The addresses are free before the kernel reports that, and are taken at once.
#[test]
fn memory_that_is_mapped_while_the_old_is_still_being_unmapped_is_new() {
    alone(|| {
        let (rig, mut at, start) = (Rig::open(), map(LEN), Barrier::new(2));
        let mut keys = HashSet::from([rig.cached_key(at)]);
        // What is to be unmapped, and 0 once it has been.
        let doomed = AtomicUsize::new(0);
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..1000 {
                    start.wait();
                    let at = doomed.load(SeqCst);
                    unmap(at, LEN);
                    doomed.store(0, SeqCst);
                    start.wait();
                }
            });
            for _ in 0..1000 {
                doomed.store(at, SeqCst);
                start.wait();
                at = loop {
                    let is_gone = doomed.load(SeqCst) == 0;
                    match try_map(at, LEN, ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1) {
                        Some(at) => break at,
                        // An allocator has taken the place.
                        None if is_gone => break map(LEN),
                        None => thread::yield_now(),
                    }
                };
                if !keys.insert(rig.key(at)) {
                    eprintln!("the key of unmapped memory was used");
                    std::process::exit(1);
                }
                start.wait();
            }
        });
    });
}

/// The allocator gives watched memory back under its own lock, and under the cache's.
#[test]
fn threads_that_allocate_send_and_free_all_finish() {
    alone(|| {
        let rig = Rig::open_with(|settings| settings.mr_max_cached_count = 4);
        // SAFETY: it only tunes the allocator.
        ok(unsafe { libc::mallopt(libc::M_TRIM_THRESHOLD, 0) } - 1);
        let work = || {
            for round in 0..200 {
                let block = vec![1_u8; 30_000 << (round % 4)];
                let at = block.as_ptr().expose_provenance();
                assert_eq!(rig.pin(at, block.len(), Access::SEND).unwrap().iov().addr(), at);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    });
}

fn has_monitor() -> bool {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let mut names = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    names.any(|name| name.trim() == "efa-unmaps")
}

/// A thread is listed for a moment after it has been joined. The test's deadline ends the wait.
fn await_no_monitor() {
    while has_monitor() {
        thread::yield_now();
    }
}

#[test]
fn the_thread_runs_from_the_first_use_until_the_last_domain_closes() {
    alone(|| {
        let (first, second, at) = (Rig::open(), Rig::open(), map(LEN));
        let has_thread = has_userfaultfd();
        await_no_monitor();
        let keys = [first.cached_key(at), second.cached_key(at)];
        drop(first);
        assert!(has_monitor() == has_thread && second.key(at) == keys[1]);
        drop(second);
        await_no_monitor();
        map_at(at, LEN);
        Rig::open().cached_key(at);
    });
}

#[test]
fn a_child_does_not_use_its_parents_cache_but_can_have_its_own() {
    alone(|| {
        let (rig, at, mut status) = (Rig::open(), map(LEN), 1);
        let key = rig.cached_key(at);
        // SAFETY: the child ends with `_exit`, and no other test runs in this process.
        if unsafe { libc::fork() } == 0 {
            let (own, is_inherited) = (Rig::open(), rig.key(at) == key);
            let before = own.key(at);
            drop(rig);
            let is_cached = own.key(at) == before;
            advise(at, LEN, libc::MADV_DONTNEED);
            // SAFETY: it runs no destructor.
            unsafe { libc::_exit((is_inherited || !is_cached || own.key(at) == before).into()) };
        }
        // SAFETY: `status` is writable.
        unsafe { libc::wait(&mut status) };
        assert_eq!((status, rig.key(at)), (0, key));
        advise(at, LEN, libc::MADV_DONTNEED);
        assert_ne!(rig.key(at), key);
    });
}

#[test]
fn a_living_child_does_not_leave_its_parent_watched_by_nobody() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN));
        rig.cached_key(at);
        // SAFETY: the child only waits to be killed.
        let child = unsafe { libc::fork() };
        assert!(child >= 0);
        if child == 0 {
            // SAFETY: it takes no pointer.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            loop {
                thread::park();
            }
        }
        drop(rig);
        unmap(at, LEN);
        // SAFETY: it takes no pointer.
        ok(unsafe { libc::kill(child, libc::SIGKILL) });
        // SAFETY: a null status is allowed.
        assert_eq!(unsafe { libc::wait(ptr::null_mut()) }, child);
    });
}
