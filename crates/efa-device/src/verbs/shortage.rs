//! Waiting out a lack of lockable memory, which may pass as the caller's registrations do.

use std::time::Duration;

use crate::Error;

const RETRY: Duration = Duration::from_millis(100);

/// Spaces out the attempts to grow a queue after one has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortage {
    until: Option<Duration>,
}

impl Shortage {
    pub fn allows_attempt(&self) -> bool {
        self.until.is_none_or(|until| efa_os::host::now() >= until)
    }

    /// Warns once for each run of failures.
    pub fn note(&mut self, attempt: Result<(), Error>, of: &str) {
        if let (Err(error), None) = (&attempt, self.until) {
            tracing::warn!("going on with the {of} buffers that there are: {error}");
        }
        self.until = attempt.err().map(|_| efa_os::host::now() + RETRY);
    }
}

#[test]
fn a_failure_delays_the_next_attempt_but_does_not_forbid_it() {
    let (mut shortage, before) = (Shortage::default(), efa_os::host::now());
    assert!(shortage.allows_attempt());
    shortage.note(Err(Error::Busy), "send");
    assert!(!shortage.allows_attempt() || efa_os::host::now() >= before + RETRY);
    std::thread::sleep(RETRY);
    assert!(shortage.allows_attempt());
}
