//! Code that reaches the kernel in its own way, or changes libc's.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{mem, thread};

use efa_core::Access;

use crate::rig::*;

type Madvise = unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int;

cfg_select! {
    target_arch = "x86_64" => {
        /// `madvise`, with no libc. It is writable, since constants may be mapped as code.
        static g_own_madvise: Mutex<[u8; 8]> = Mutex::new([0xb8, 28, 0, 0, 0, 0x0f, 0x05, 0xc3]);

        fn jump(to: usize) -> Vec<u8> {
            [&[0x49, 0xbb][..], &to.to_le_bytes(), &[0x41, 0xff, 0xe3]].concat()
        }
    }
    _ => {
        static g_own_madvise: Mutex<[u8; 12]> =
            Mutex::new([0x28, 0x1d, 0x80, 0xd2, 1, 0, 0, 0xd4, 0xc0, 3, 0x5f, 0xd6]);

        fn jump(to: usize) -> Vec<u8> {
            [&[0x50, 0, 0, 0x58, 0, 2, 0x1f, 0xd6][..], &to.to_le_bytes()].concat()
        }
    }
}

/// Writes code as other libraries' patchers do, and returns what was there.
fn overwrite(at: usize, code: &[u8]) -> Vec<u8> {
    let rights = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: no other thread runs that code.
    unsafe {
        let start = at - at % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let len = at + code.len() - start;
        ok(libc::mprotect(pointer(start), len, rights | libc::PROT_WRITE));
        let place = std::slice::from_raw_parts_mut(pointer(at).cast::<u8>(), code.len());
        let before = place.to_vec();
        place.copy_from_slice(code);
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *mut c_void, end: *mut c_void);
            }
            __clear_cache(pointer(at), pointer(at + code.len()));
        }
        ok(libc::mprotect(pointer(start), len, rights));
        before
    }
}

/// After code has changed, the cache is off for a moment. The test's deadline ends the wait.
fn cached_again(rig: &Rig, at: usize) -> u64 {
    while rig.pin(at, LEN, Access::SEND).unwrap().is_own() {
        thread::yield_now();
    }
    rig.cached_key(at)
}

#[test]
fn a_system_call_without_libc_is_never_missed() {
    for is_there_first in [true, false] {
        alone_as(is_there_first, || {
            let (rig, at, code) = (Rig::open(), map(LEN), map(PAGE));
            (!is_there_first).then(|| rig.cached_key(at));
            overwrite(code, &*g_own_madvise.lock().unwrap());
            for _ in 0..3 {
                let before = rig.key(at);
                // SAFETY: the code is such a function, and the pages are the test's own.
                ok(unsafe {
                    mem::transmute::<*mut c_void, Madvise>(pointer(code))(pointer(at), LEN, 4)
                });
                assert_ne!(rig.key(at), before);
                thread::sleep(std::time::Duration::from_millis(50));
            }
        });
    }
}

#[test]
fn another_librarys_hook_may_come_and_go_before_or_after_ours() {
    unsafe extern "C" fn hook(at: *mut c_void, len: usize, advice: c_int) -> c_int {
        // SAFETY: the arguments are the caller's.
        unsafe { libc::syscall(libc::SYS_madvise, at, len, advice) as c_int }
    }
    for is_there_first in [true, false] {
        alone_as(is_there_first, || {
            let (rig, at, madvise) = (Rig::open(), map(LEN), (libc::madvise as *const ()).addr());
            let is_noticed = || {
                let before = cached_again(&rig, at);
                advise(at, PAGE, libc::MADV_DONTNEED);
                assert_ne!(rig.key(at), before);
            };
            (!is_there_first).then(is_noticed);
            let original = overwrite(madvise, &jump((hook as *const ()).addr()));
            is_noticed();
            let before = rig.cached_key(at);
            overwrite(madvise, &original);
            advise(at, PAGE, libc::MADV_DONTNEED);
            assert_ne!(rig.key(at), before);
            is_noticed();
        });
    }
}

#[test]
fn the_cache_works_after_a_library_is_loaded() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN));
        rig.cached_key(at);
        // SAFETY: it is part of glibc, and its constructors do nothing of note.
        assert!(!unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW) }.is_null());
        cached_again(&rig, at);
    });
}

#[test]
fn threads_go_on_unmapping_through_the_first_use() {
    alone(|| {
        let is_over = AtomicBool::new(false);
        let churn = || {
            while !is_over.load(SeqCst) {
                let at = try_map(0, PAGE, ANONYMOUS, -1).unwrap();
                advise(at, PAGE, libc::MADV_DONTNEED);
                unmap(at, PAGE);
                thread::yield_now();
            }
        };
        thread::scope(|scope| {
            (0..2).for_each(|_| _ = scope.spawn(churn));
            let is_cached = !Rig::open().pin(map(LEN), LEN, Access::SEND).unwrap().is_own();
            is_over.store(true, SeqCst);
            assert!(is_cached);
        });
    });
}
