//! Sleeping until a queue or a counter has something.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use efa_device::os::{Bell, WaitHandle, WaitSet};

use crate::Error;

/// How long a wait polls before it sleeps. Waking costs about as much.
const SPIN: Duration = Duration::from_micros(50);

/// The wait object of a [`Cq`](crate::Cq), a [`Cntr`](crate::Cntr) or an [`Eq`](crate::Eq), for any
/// number of threads. Clones are the same one.
#[derive(Clone, Debug)]
pub struct Waiter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    set: WaitSet,
    bell: Bell,
    /// Arming silences the bell, so only one thread may sleep on it. The others follow that one.
    lead: Mutex<Lead>,
    stirred: Condvar,
}

#[derive(Debug, Default)]
struct Lead {
    is_taken: bool,
    /// Counts the times that followers had to look again.
    round: u64,
}

impl Waiter {
    /// Makes one, with three descriptors.
    pub fn construct() -> Result<Self, Error> {
        let make = || {
            let (set, bell) = (WaitSet::construct()?, Bell::construct()?);
            set.watch(bell.wait_handle())?;
            std::io::Result::Ok(Inner {
                set,
                bell,
                lead: Mutex::default(),
                stirred: Condvar::new(),
            })
        };
        Ok(Self(Arc::new(make().map_err(efa_device::Error::os("make a wait object"))?)))
    }

    /// What a program's own event loop sleeps on, once [`prepare`](Self::prepare) has allowed it.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.set.wait_handle()
    }

    /// Makes the threads that wait look again. First change what they look at.
    #[inline]
    pub fn wake(&self) {
        self.0.bell.ring();
    }

    /// Returns whether it is safe to sleep on the handle. `arm` says for how long: zero if what is
    /// awaited has happened, and otherwise what [`CqSource::arm`](crate::CqSource::arm) says.
    pub fn prepare(&self, arm: impl FnOnce(&Bell) -> Duration) -> bool {
        self.0.bell.arm();
        self.stir(|_| {});
        let idle = arm(&self.0.bell);
        if !idle.is_zero() {
            self.0.set.set_timer(idle);
        }
        !idle.is_zero()
    }

    /// Calls `poll` until it gives something, or `timeout` has passed. After a moment it sleeps in
    /// between, whenever `arm` allows that, as for [`prepare`](Self::prepare).
    ///
    /// Both get `state`, since they never run at once.
    pub fn wait<S, T>(
        &self,
        timeout: Duration,
        state: &mut S,
        mut poll: impl FnMut(&mut S) -> Option<T>,
        mut arm: impl FnMut(&mut S, &Bell) -> Duration,
    ) -> Option<T> {
        let (mut start, mut round) = (None, None);
        loop {
            if let Some(found) = poll(state) {
                return Some(found);
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let left = timeout.checked_sub(waited).filter(|left| !left.is_zero())?;
            if waited >= SPIN {
                if let Some(round) = round {
                    self.sleep(round, left, |bell| arm(state, bell));
                }
                // Before the next poll, so that whatever that misses moves it on.
                round = Some(self.lead().round);
            }
        }
    }

    fn sleep(&self, round: u64, timeout: Duration, arm: impl FnOnce(&Bell) -> Duration) {
        let mut lead = self.lead();
        if std::mem::replace(&mut lead.is_taken, true) {
            drop(self.0.stirred.wait_timeout_while(lead, timeout, |lead| lead.round == round));
            return;
        }
        drop(lead);
        if self.prepare(arm) {
            self.0.set.sleep(timeout)
        } else {
            std::thread::yield_now()
        }
        // Not just disarmed: an event loop may be sleeping on it too.
        self.0.bell.ring();
        self.stir(|lead| lead.is_taken = false);
    }

    fn stir(&self, change: impl FnOnce(&mut Lead)) {
        let mut lead = self.lead();
        change(&mut lead);
        lead.round += 1;
        self.0.stirred.notify_all();
    }

    fn lead(&self) -> MutexGuard<'_, Lead> {
        self.0.lead.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set(&self) -> &WaitSet {
        &self.0.set
    }
}
