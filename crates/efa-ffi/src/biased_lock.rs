//! A mutex that costs its usual thread no atomic instruction.
//!
//! Most programs that ask for `FI_THREAD_SAFE` use an object from one thread. An atomic instruction
//! would make that thread wait for its last packet to leave its core. So a thread that takes the
//! mutex many times in a row gets a pass, with which it only sets a flag. Any other thread
//! withdraws the pass, has the kernel order all threads' memory accesses, and waits for the flag.

mod guard;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex};

use self::guard::Guard;
use crate::guarded::lock;

/// How many times in a row earn the pass. It doubles with each withdrawal, which takes microseconds.
const STREAK: u64 = 4096;
/// Enough for the thread that sets an object up, and for the workers that it is handed to.
const PASSES: usize = 4;

/// A second entry would have a second `&mut` to what the lock guards. The C call fails instead.
const REENTERED: &str =
    "a signal handler or a log callback has called the object that it interrupted";

static g_has_barrier: LazyLock<bool> =
    LazyLock::new(|| barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));

#[derive(Default)]
pub struct BiasedLock {
    /// At most one is out at a time.
    passes: [Pass; PASSES],
    mutex: Mutex<History>,
    /// The thread that is inside with the mutex, or 0.
    mutex_holder: AtomicUsize,
}

/// Belongs to one thread for good: a thread that has lost its pass may still set the flag, late.
#[derive(Default)]
struct Pass {
    /// Its thread while it is out, or 0. Written under the mutex.
    holder: AtomicUsize,
    /// Written only by its thread.
    is_inside: AtomicBool,
}

#[derive(Default)]
pub struct History {
    /// The thread of each pass, or 0 if it has none yet.
    owners: [usize; PASSES],
    /// The index of the pass that is out.
    out: Option<usize>,
    last: usize,
    streak: u64,
    withdrawals: u32,
}

impl BiasedLock {
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        // SAFETY: it has no conditions.
        let thread = unsafe { libc::pthread_self() } as usize;
        if let Some(pass) = self.passes.iter().find(|pass| pass.holder.load(Relaxed) == thread) {
            assert!(!pass.is_inside.load(Relaxed), "{REENTERED}");
            pass.is_inside.store(true, Relaxed);
            // Another thread's barrier makes this a full fence whenever that matters.
            compiler_fence(SeqCst);
            if pass.holder.load(Acquire) == thread {
                return Guard::Pass(&pass.is_inside);
            }
            pass.is_inside.store(false, Release);
        }
        self.lock_mutex(thread)
    }

    #[inline(never)]
    fn lock_mutex(&self, thread: usize) -> Guard<'_> {
        assert!(self.mutex_holder.load(Relaxed) != thread, "{REENTERED}");
        let mut history = lock(&self.mutex);
        if let Some(pass) = history.out.map(|index| &self.passes[index]) {
            pass.holder.store(0, SeqCst);
            assert!(barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), "membarrier is now forbidden");
            while pass.is_inside.load(Acquire) {
                std::thread::yield_now();
            }
            (history.out, history.withdrawals) = (None, (history.withdrawals + 1).min(32));
        }
        history.streak = if history.last == thread { history.streak + 1 } else { 0 };
        history.last = thread;
        if history.streak == STREAK << history.withdrawals
            && let Some(index) = history.owners.iter().position(|it| [0, thread].contains(it))
            && *g_has_barrier
        {
            (history.owners[index], history.out) = (thread, Some(index));
            self.passes[index].is_inside.store(true, Relaxed);
            self.passes[index].holder.store(thread, Release);
            return Guard::Pass(&self.passes[index].is_inside);
        }
        self.mutex_holder.store(thread, Relaxed);
        Guard::Mutex { _held: history, holder: &self.mutex_holder }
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
                let is_out = || lock.passes[0].holder.load(Relaxed) != 0;
                while *g_has_barrier && !is_out() && !is_over.load(Relaxed) {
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

#[test]
fn each_of_the_first_threads_that_the_lock_is_handed_to_earns_a_pass() {
    /// Every thread waits for the next, so that no two have the same id.
    fn hand_on(lock: &BiasedLock, turn: usize) {
        let earns = (0..STREAK << (turn + 1)).any(|_| matches!(lock.lock(), Guard::Pass(_)));
        assert_eq!(earns, *g_has_barrier && turn < PASSES, "thread {turn}");
        if turn < PASSES {
            std::thread::scope(|scope| drop(scope.spawn(|| hand_on(lock, turn + 1))));
        }
    }
    hand_on(&BiasedLock::default(), 0);
}

#[test]
fn a_thread_that_is_inside_cannot_enter_again() {
    let lock = BiasedLock::default();
    // Under the mutex, on the entry that earns the pass, and with the pass.
    for entry in 0..STREAK + 3 {
        let _inside = lock.lock();
        if entry == 0 || entry >= STREAK - 1 {
            assert!(std::panic::catch_unwind(|| drop(lock.lock())).is_err(), "entry {entry}");
        }
    }
    assert_eq!(matches!(lock.lock(), Guard::Pass(_)), *g_has_barrier);
}
