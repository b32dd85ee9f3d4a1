//! Retrying after a shortage of lockable memory, which may end when the application deregisters.

use std::time::Duration;

use efa_os::host::now;

use crate::Error;

const DELAY: Duration = Duration::from_millis(100);

/// Spaces out the attempts to add buffers to a queue after one has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    until: Option<Duration>,
}

impl Backoff {
    pub fn allows_attempt(&self) -> bool {
        self.until.is_none_or(|until| now() >= until)
    }

    /// Records an attempt's result, and warns once for each run of failures.
    pub fn record(&mut self, attempt: Result<(), Error>, queue: &str) {
        if let (Err(error), None) = (&attempt, self.until) {
            tracing::warn!("cannot add {queue} buffers, so the existing ones must do: {error}");
        }
        self.until = attempt.err().map(|_| now() + DELAY);
    }
}

#[test]
fn a_failure_delays_the_next_attempt_but_does_not_forbid_it() {
    let (mut backoff, before) = (Backoff::default(), now());
    assert!(backoff.allows_attempt());
    backoff.record(Err(Error::Busy), "send");
    assert!(!backoff.allows_attempt() || now() >= before + DELAY);
    std::thread::sleep(DELAY);
    assert!(backoff.allows_attempt());
}
