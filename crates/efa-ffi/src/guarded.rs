//! State that is locked only if the application's threading model needs it.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::biased_lock::BiasedLock;

/// Locks `mutex`. A panic under it was already reported, and must not stop `fi_close`.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `T` with a lock that its users may agree to skip.
pub struct Guarded<T> {
    lock: BiasedLock,
    value: UnsafeCell<T>,
}

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self { lock: BiasedLock::default(), value: UnsafeCell::new(value) }
    }

    /// Uses the value, under the lock if `locked`.
    ///
    /// # Safety
    /// Of any two calls that overlap in time, both are `locked`. If they are on one thread, the inner
    /// one panics.
    #[inline(always)]
    pub unsafe fn with<R>(&self, locked: bool, action: impl FnOnce(&mut T) -> R) -> R {
        let _guard = if locked { Some(self.lock.lock()) } else { None };
        // SAFETY: by the caller.
        action(unsafe { &mut *self.value.get() })
    }
}
