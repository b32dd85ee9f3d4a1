//! Periodic work that runs whether or not the program calls the library.

use std::ffi::CStr;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Thread;

/// A thread that calls a function at intervals. Dropping it waits for a call in progress.
#[derive(Debug)]
pub struct Ticker {
    must_stop: Arc<(Mutex<bool>, Condvar)>,
    thread: Thread,
}

impl Ticker {
    /// Starts the thread, which first calls `tick` after one `interval`.
    ///
    /// # Errors
    /// The system cannot create a thread.
    pub fn construct(
        name: &'static CStr,
        interval: Duration,
        tick: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let must_stop = Arc::new((Mutex::new(false), Condvar::new()));
        let shared = must_stop.clone();
        let thread = Thread::construct(name, move || {
            let keeps_waiting = |must_stop: &mut bool| !*must_stop;
            let wait = |flag| shared.1.wait_timeout_while(flag, interval, keeps_waiting).ok();
            while shared.0.lock().ok().and_then(wait).is_some_and(|(must_stop, _)| !*must_stop) {
                tick();
            }
        })?;
        Ok(Self { must_stop, thread })
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // A forked child lacks the thread, which may have held the lock.
        if !self.thread.is_inherited() {
            *self.must_stop.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
            self.must_stop.1.notify_one();
        }
    }
}
