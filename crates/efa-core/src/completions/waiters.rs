//! Threads that are blocked until an endpoint has a completion for them.
//!
//! The device's CQ event wakes such a thread. If another thread polls first and consumes the event,
//! that thread notifies the waiter or arms the device again.

use std::time::Duration;

use efa_os::wait::Notifier;

use super::Completions;
use crate::Side;
use crate::internal::PortWait;

#[derive(Debug)]
pub(super) struct BlockedWaiter {
    notifier: Notifier,
    side: Side,
    /// When the waiter's own timer expires, by the device's clock.
    due: Duration,
}

impl Completions {
    /// Implements [`CqSource::arm`](crate::CqSource::arm) for an endpoint whose next timer expires
    /// at `due`, by the clock of `port`.
    pub fn arm(
        &mut self,
        port: &mut impl PortWait,
        due: Duration,
        side: Side,
        notifier: &Notifier,
    ) -> Duration {
        let idle = if due == Duration::MAX { due } else { due.saturating_sub(port.now()) };
        if idle.is_zero() || self.ready(side) > 0 || !port.arm() {
            return Duration::ZERO;
        }
        self.waiters.retain(|waiter| waiter.notifier != *notifier || waiter.side != side);
        self.waiters.push(BlockedWaiter { notifier: notifier.clone(), side, due });
        idle
    }

    /// Wakes each waiter that has a completion, or whose timer is later than the endpoint's `due`.
    #[cold]
    pub fn wake_waiters(&mut self, port: &mut impl PortWait, due: Duration) {
        let mut waiters = std::mem::take(&mut self.waiters);
        let mut is_armed = None;
        waiters.retain(|waiter| {
            let stays_asleep = waiter.notifier.is_armed()
                && self.ready(waiter.side) == 0
                && waiter.due <= due
                && *is_armed.get_or_insert_with(|| port.arm());
            if !stays_asleep {
                waiter.notifier.notify();
            }
            stays_asleep
        });
        self.waiters = waiters;
    }
}
