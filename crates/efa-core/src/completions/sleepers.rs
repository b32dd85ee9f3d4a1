//! Threads that sleep until an endpoint has something for them.
//!
//! The device wakes them, unless another thread polls it first and so uses up the wake-up. That
//! thread then either has their completion and rings their bell, or arms the device again.

use std::time::Duration;

use efa_device::internal::Port;
use efa_os::wait::Notifier;

use super::Completions;
use crate::Side;

#[derive(Debug)]
pub(super) struct Sleeper {
    bell: Notifier,
    side: Side,
    /// When it wakes by itself, by the device's clock.
    due: Duration,
}

impl Completions {
    /// [`CqSource::arm`](crate::CqSource::arm) for an endpoint that has work at `due`, by the
    /// clock of its `port`, even if nothing arrives.
    pub fn arm(&mut self, port: &mut Port, due: Duration, side: Side, bell: &Notifier) -> Duration {
        let idle = if due == Duration::MAX { due } else { due.saturating_sub(port.now()) };
        if idle.is_zero() || self.ready(side) > 0 || !port.arm() {
            return Duration::ZERO;
        }
        self.sleepers.retain(|sleeper| sleeper.bell != *bell || sleeper.side != side);
        self.sleepers.push(Sleeper { bell: bell.clone(), side, due });
        idle
    }

    /// Whether each use of the endpoint must end with [`wake_waiters`](Self::wake_waiters).
    #[inline(always)]
    pub fn has_waiters(&self) -> bool {
        !self.sleepers.is_empty()
    }

    /// Wakes those that have something to do now, or will have before they would wake.
    #[cold]
    pub fn wake_waiters(&mut self, port: &mut Port, due: Duration) {
        let mut sleepers = std::mem::take(&mut self.sleepers);
        let mut is_armed = None;
        sleepers.retain(|sleeper| {
            let sleeps_on = sleeper.bell.is_armed()
                && self.ready(sleeper.side) == 0
                && sleeper.due <= due
                && *is_armed.get_or_insert_with(|| port.arm());
            if !sleeps_on {
                sleeper.bell.notify();
            }
            sleeps_on
        });
        self.sleepers = sleepers;
    }
}
