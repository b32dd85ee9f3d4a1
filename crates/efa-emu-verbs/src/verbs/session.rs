//! A lock that one call takes and a later one gives back, as `wr_start` and `wr_complete` do.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

#[derive(Default)]
pub struct Session<T> {
    is_held: AtomicBool,
    state: UnsafeCell<T>,
}

impl<T> Session<T> {
    pub fn begin(&self) {
        while self.is_held.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }

    pub fn end(&self) {
        self.is_held.store(false, Release);
    }

    /// For the thread that began the session.
    pub fn state(&self) -> *mut T {
        self.state.get()
    }
}
