//! Work that is done now and then, whether or not the program calls us.

use std::ffi::CStr;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Thread;

/// A thread that calls a function at intervals. Dropping waits for a call in progress.
#[derive(Debug)]
pub struct Ticker {
    is_over: Arc<(Mutex<bool>, Condvar)>,
    thread: Thread,
}

impl Ticker {
    /// The first call comes after one `interval`.
    pub fn construct(
        name: &'static CStr,
        interval: Duration,
        tick: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let is_over = Arc::new((Mutex::new(false), Condvar::new()));
        let shared = is_over.clone();
        let thread = Thread::construct(name, move || {
            let goes_on = |is_over: &mut bool| !*is_over;
            let wait = |flag| shared.1.wait_timeout_while(flag, interval, goes_on).ok();
            while shared.0.lock().ok().and_then(wait).is_some_and(|(is_over, _)| !*is_over) {
                tick();
            }
        })?;
        Ok(Self { is_over, thread })
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // A forked child lacks the thread, which may have held the lock.
        if !self.thread.is_inherited() {
            *self.is_over.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
            self.is_over.1.notify_one();
        }
    }
}
