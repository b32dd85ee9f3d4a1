//! The lock of an endpoint or a completion queue: skipped if the threading model allows it, and
//! otherwise biased towards one thread.
//!
//! Most applications that ask for `FI_THREAD_SAFE` use an object from one thread. An atomic
//! read-modify-write would stall that thread until the stores of its last packet have drained. So a
//! thread that takes the mutex many times in a row gets the bias, and then locks by setting a flag.
//! Any other thread revokes the bias, calls membarrier(2), and waits until the flag is clear.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// How many acquisitions in a row earn the bias. Each revocation takes microseconds and doubles it.
const STREAK: u64 = 4096;
/// How many threads can ever get the bias: enough for one that sets an object up, and its workers.
const SLOTS: usize = 4;
/// Locking twice would give two `&mut` or deadlock, so the inner C call fails with this message.
const REENTERED: &str =
    "a signal handler or a log callback has called the object that it interrupted";

static g_has_barrier: LazyLock<bool> =
    LazyLock::new(|| barrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));

/// Locks `mutex`, ignoring poison: the panic was already reported, and must not stop `fi_close`.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `T` with a lock that is skipped when the application serializes access itself.
pub struct OptionalLock<T> {
    lock: BiasedLock,
    value: UnsafeCell<T>,
}

impl<T> OptionalLock<T> {
    pub fn new(value: T) -> Self {
        Self { lock: BiasedLock::default(), value: UnsafeCell::new(value) }
    }

    /// Runs `action` on the value, under the lock if `locked`. Panics if this thread has the lock.
    ///
    /// # Safety
    /// Two calls overlap in time, on one thread or on two, only if both are `locked`.
    #[inline(always)]
    pub unsafe fn with<R>(&self, locked: bool, action: impl FnOnce(&mut T) -> R) -> R {
        let _guard = if locked { Some(self.lock.lock()) } else { None };
        // SAFETY: an overlapping call is `locked` like this one, so it waits on another thread and
        // panics on this one. Either way it makes no second reference.
        action(unsafe { &mut *self.value.get() })
    }
}

#[derive(Default)]
struct BiasedLock {
    /// At most one slot has the bias at a time.
    slots: [BiasSlot; SLOTS],
    /// The thread to which each slot belongs, or 0. Written under the mutex.
    owners: [AtomicUsize; SLOTS],
    mutex: Mutex<History>,
    /// The thread that holds the lock through the mutex, or 0.
    mutex_holder: AtomicUsize,
}

/// One thread's flag. A slot is never reused: its thread may set the flag just after a revocation.
#[derive(Default)]
struct BiasSlot {
    /// The slot's thread while it has the bias, and otherwise 0. Written under the mutex.
    holder: AtomicUsize,
    /// Whether the slot's thread holds the lock. Only that thread writes it.
    is_locked: AtomicBool,
}

#[derive(Default)]
struct History {
    /// The index of the slot that has the bias.
    biased: Option<usize>,
    last_thread: usize,
    streak: u64,
    revocations: u32,
}

// lint-naming: allow(file-name) a guard is part of its lock, as in `std::sync`
enum Guard<'a> {
    Biased(&'a AtomicBool),
    Mutex { _held: MutexGuard<'a, History>, holder: &'a AtomicUsize },
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        match self {
            Self::Biased(is_locked) => is_locked.store(false, Release),
            Self::Mutex { holder, .. } => holder.store(0, Release),
        }
    }
}

/// Returns an identifier of the calling thread, which is never 0.
#[inline]
pub fn thread_id() -> usize {
    // SAFETY: `pthread_self` takes no arguments and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

impl BiasedLock {
    #[inline]
    fn lock(&self) -> Guard<'_> {
        let thread = thread_id();
        if let Some(slot) = self.slots.iter().find(|slot| slot.holder.load(Relaxed) == thread) {
            assert!(!slot.is_locked.load(Relaxed), "{REENTERED}");
            slot.is_locked.store(true, Relaxed);
            // The membarrier(2) of a revoking thread turns this into a full fence.
            compiler_fence(SeqCst);
            if slot.holder.load(Acquire) == thread {
                return Guard::Biased(&slot.is_locked);
            }
            slot.is_locked.store(false, Release);
        }
        self.lock_mutex(thread)
    }

    #[inline(never)]
    fn lock_mutex(&self, thread: usize) -> Guard<'_> {
        // A thread whose bias is being revoked still holds the lock, and the revoker has the mutex.
        let own = self.owners.iter().position(|owner| owner.load(Relaxed) == thread);
        let is_locked = own.is_some_and(|index| self.slots[index].is_locked.load(Relaxed));
        assert!(!is_locked && self.mutex_holder.load(Relaxed) != thread, "{REENTERED}");
        let mut history = lock(&self.mutex);
        if let Some(slot) = history.biased.map(|index| &self.slots[index]) {
            slot.holder.store(0, SeqCst);
            fence_all_threads();
            while slot.is_locked.load(Acquire) {
                std::thread::yield_now();
            }
            // It may have left WQEs of an open batch in its core's write-combining buffers. A plain
            // store of the flag does not drain them, and nor does the fence before our doorbell.
            fence_all_threads();
            (history.biased, history.revocations) = (None, (history.revocations + 1).min(32));
        }
        history.streak = if history.last_thread == thread { history.streak + 1 } else { 0 };
        history.last_thread = thread;
        if history.streak == STREAK << history.revocations
            && let Some(index) = own.or(self.owners.iter().position(|it| it.load(Relaxed) == 0))
            && *g_has_barrier
        {
            history.biased = Some(index);
            self.owners[index].store(thread, Relaxed);
            self.slots[index].is_locked.store(true, Relaxed);
            self.slots[index].holder.store(thread, Release);
            return Guard::Biased(&self.slots[index].is_locked);
        }
        self.mutex_holder.store(thread, Relaxed);
        Guard::Mutex { _held: history, holder: &self.mutex_holder }
    }
}

fn fence_all_threads() {
    assert!(barrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED), "membarrier is now forbidden");
}

fn barrier(command: libc::c_int) -> bool {
    // SAFETY: membarrier(2) takes only integers, and accesses no memory of the process.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

#[test]
fn revoking_the_bias_keeps_mutual_exclusion() {
    let (lock, count, is_over) =
        (BiasedLock::default(), AtomicUsize::new(0), AtomicBool::new(false));
    let add = || {
        let guard = lock.lock();
        let before = count.load(Relaxed);
        (0..100).for_each(|_| std::hint::spin_loop());
        count.store(before + 1, Relaxed);
        matches!(guard, Guard::Biased(_))
    };
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    let (adds, biased) = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..4 {
                let has_bias = || lock.slots[0].holder.load(Relaxed) != 0;
                while *g_has_barrier && !has_bias() && !is_over.load(Relaxed) {
                    std::thread::yield_now();
                }
                std::thread::sleep(std::time::Duration::from_millis(1));
                add();
            }
            is_over.store(true, Relaxed);
        });
        let (mut adds, mut biased) = (0, 0);
        while !is_over.load(Relaxed) && std::time::Instant::now() < deadline {
            (adds, biased) = (adds + 1, biased + usize::from(add()));
        }
        is_over.store(true, Relaxed);
        (adds, biased)
    });
    assert_eq!((count.into_inner(), biased > 0), (adds + 4, *g_has_barrier));
}

#[test]
fn each_of_the_first_threads_can_get_the_bias() {
    /// Every thread waits for the next, so that no two have the same id.
    fn take_bias_in_turn(lock: &BiasedLock, turn: usize) {
        let earns = (0..STREAK << (turn + 1)).any(|_| matches!(lock.lock(), Guard::Biased(_)));
        assert_eq!(earns, *g_has_barrier && turn < SLOTS, "thread {turn}");
        if turn < SLOTS {
            std::thread::scope(|scope| drop(scope.spawn(|| take_bias_in_turn(lock, turn + 1))));
        }
    }
    take_bias_in_turn(&BiasedLock::default(), 0);
}

#[test]
fn a_nested_lock_is_refused() {
    let lock = BiasedLock::default();
    // Under the mutex, on the acquisition that earns the bias, and with the bias.
    for entry in 0..STREAK + 3 {
        let _inside = lock.lock();
        if entry == 0 || entry >= STREAK - 1 {
            assert!(std::panic::catch_unwind(|| drop(lock.lock())).is_err(), "entry {entry}");
        }
    }
    assert_eq!(matches!(lock.lock(), Guard::Biased(_)), *g_has_barrier);
}

#[test]
fn a_nested_lock_is_refused_while_the_bias_is_being_revoked() {
    let lock = BiasedLock::default();
    (0..=STREAK).for_each(|_| drop(lock.lock()));
    std::thread::scope(|scope| {
        let _outer = lock.lock();
        scope.spawn(|| drop(lock.lock()));
        while lock.slots[0].holder.load(Relaxed) != 0 {
            std::thread::yield_now();
        }
        assert!(std::panic::catch_unwind(|| drop(lock.lock())).is_err());
    });
}
