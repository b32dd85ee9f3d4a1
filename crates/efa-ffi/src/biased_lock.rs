//! A mutex that costs its usual thread no atomic instruction.
//!
//! Most programs that ask for `FI_THREAD_SAFE` use an object from one thread. An atomic instruction
//! would make that thread wait for its last packet to leave its core. So the first thread to take
//! the mutex many times in a row gets a pass, with which it only sets a flag. Any other thread
//! withdraws the pass, has the kernel order all threads' memory accesses, and waits for the flag.

mod guard;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};

use self::guard::Guard;
use crate::guarded::lock;

/// How many times in a row earn the pass. It doubles with each withdrawal, which takes microseconds.
const STREAK: u64 = 4096;

static g_has_barrier: LazyLock<bool> =
    LazyLock::new(|| barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));

#[derive(Default)]
pub struct BiasedLock {
    /// The thread that has the pass, or 0. Written under the mutex.
    holder: AtomicUsize,
    /// Written only by the one thread that may ever have the pass.
    is_inside: AtomicBool,
    mutex: Mutex<History>,
}

#[derive(Default)]
pub struct History {
    /// That thread, once there is one.
    favourite: usize,
    /// It may be using the pass, even if `holder` is 0.
    is_pass_out: bool,
    last: usize,
    streak: u64,
    withdrawals: u32,
}

impl BiasedLock {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        // SAFETY: it has no conditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        if self.holder.load(Relaxed) == thread {
            self.is_inside.store(true, Relaxed);
            // Another thread's barrier makes this a full fence whenever that matters.
            compiler_fence(SeqCst);
            if self.holder.load(Acquire) == thread {
                return Guard::Pass(&self.is_inside);
            }
            self.is_inside.store(false, Release);
        }
        Guard::Mutex { _held: self.lock_mutex(thread) }
    }

    #[inline(never)]
    fn lock_mutex(&self, thread: usize) -> MutexGuard<'_, History> {
        let mut history = lock(&self.mutex);
        if history.is_pass_out {
            self.holder.store(0, SeqCst);
            assert!(barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), "membarrier is now forbidden");
            while self.is_inside.load(Acquire) {
                std::thread::yield_now();
            }
            (history.is_pass_out, history.withdrawals) = (false, (history.withdrawals + 1).min(32));
        }
        history.streak = if history.last == thread { history.streak + 1 } else { 0 };
        history.last = thread;
        if history.streak == STREAK << history.withdrawals
            && [0, thread].contains(&history.favourite)
            && *g_has_barrier
        {
            (history.favourite, history.is_pass_out) = (thread, true);
            self.holder.store(thread, Release);
        }
        history
    }
}

fn barrier(command: libc::c_int) -> bool {
    // SAFETY: it touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

#[test]
fn a_thread_that_interrupts_the_favourite_is_alone_inside() {
    let (lock, count, is_over) =
        (BiasedLock::default(), AtomicUsize::new(0), AtomicBool::new(false));
    let add = || {
        let guard = lock.lock();
        let before = count.load(Relaxed);
        (0..100).for_each(|_| std::hint::spin_loop());
        count.store(before + 1, Relaxed);
        matches!(guard, Guard::Pass(_))
    };
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    let (adds, passes) = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..4 {
                while *g_has_barrier && lock.holder.load(Relaxed) == 0 && !is_over.load(Relaxed) {
                    std::thread::yield_now();
                }
                std::thread::sleep(std::time::Duration::from_millis(1));
                add();
            }
            is_over.store(true, Relaxed);
        });
        let (mut adds, mut passes) = (0, 0);
        while !is_over.load(Relaxed) && std::time::Instant::now() < deadline {
            (adds, passes) = (adds + 1, passes + usize::from(add()));
        }
        is_over.store(true, Relaxed);
        (adds, passes)
    });
    assert_eq!((count.into_inner(), passes > 0), (adds + 4, *g_has_barrier));
}
