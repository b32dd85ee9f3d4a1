//! The exponential back-off after RNR (receiver not ready).

use std::time::Duration;

use efa_core::Settings;

/// Holds back the packets to one peer.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// A back-off has been asked for, and its end time is not yet set.
    is_starting: bool,
    until: Option<Duration>,
    /// The length of the last back-off, or zero after a success.
    last: Duration,
}

impl Backoff {
    /// Starts a back-off, unless one is running.
    pub(crate) fn start(&mut self) {
        self.is_starting |= self.until.is_none();
    }

    /// Makes the next back-off a short one again.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.last = Duration::ZERO;
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_starting || self.until.is_some()
    }

    /// Whether a back-off is running that has grown to 10 ms, or to its limit.
    pub(crate) fn is_long(&self, settings: &Settings) -> bool {
        self.is_active() && self.last >= settings.max_timeout.min(Duration::from_millis(10))
    }

    /// Returns when the back-off ends, or `None` if it has. The first length is random, so that
    /// senders fall out of step.
    pub(crate) fn end_time(
        &mut self,
        now: Duration,
        settings: &Settings,
        rng: &mut fastrand::Rng,
    ) -> Option<Duration> {
        if std::mem::take(&mut self.is_starting) {
            let wait =
                [self.last * 2, settings.timeout_interval].into_iter().find(|w| !w.is_zero());
            let wait = wait.unwrap_or_else(|| Duration::from_micros(rng.u64(40..=120)));
            self.last = wait.min(settings.max_timeout);
            self.until = Some(now + self.last);
        }
        self.until.take_if(|until| *until <= now);
        self.until
    }
}
