//! The wait object, on which threads sleep until a queue or a counter changes. One thread, the
//! *leader*, blocks on the descriptors and wakes the others, the *followers*.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use efa_os::wait::{Notifier, WaitHandle, WaitSet};

use crate::Error;

/// How long a wait polls before it sleeps. Waking costs about as much.
const SPIN: Duration = Duration::from_micros(50);
/// How often a wait polls while another thread's event loop owns the handle.
const FOLLOWER_POLL: Duration = Duration::from_millis(1);

/// The wait object of a [`Cq`](crate::Cq), a [`Cntr`](crate::Cntr) or an
/// [`EventQueue`](crate::EventQueue), for any number of threads. Clones share one object.
#[derive(Clone, Debug)]
pub struct Waiter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    set: WaitSet,
    notifier: Notifier,
    /// Arming resets the notifier, so only one thread, the leader, sleeps on it. The others, its
    /// followers, wait on `followers`.
    leader: Mutex<Leader>,
    followers: Condvar,
}

#[derive(Debug, Default)]
struct Leader {
    is_taken: bool,
    /// Incremented each time the followers must poll again.
    round: u64,
    /// The thread whose event loop may be asleep on the handle. All other threads follow it.
    event_loop: Option<usize>,
}

/// Identifies the thread. `thread::current` registers a destructor, which would block `dlclose`.
fn this_thread() -> usize {
    thread_local!(static g_marker: u8 = const { 0 });
    g_marker.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Waiter {
    /// Creates a wait object, which uses three file descriptors.
    ///
    /// # Errors
    /// The operating system cannot create the descriptors.
    pub fn construct() -> Result<Self, Error> {
        let make = || {
            let (set, notifier) = (WaitSet::construct()?, Notifier::construct()?);
            set.watch(notifier.wait_handle())?;
            let (leader, followers) = Default::default();
            std::io::Result::Ok(Inner { set, notifier, leader, followers })
        };
        Ok(Self(Arc::new(make().map_err(efa_device::Error::os("make a wait object"))?)))
    }

    /// Returns the handle for the program's own event loop, which may sleep on it once
    /// [`Cq::prepare_to_sleep`](crate::Cq::prepare_to_sleep) has returned `true`.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.set.wait_handle()
    }

    /// Wakes waits whenever `handle` is ready. A [`Cq`](crate::Cq) does this for its endpoints.
    ///
    /// # Errors
    /// The operating system cannot add the handle to the wait set.
    pub fn watch(&self, handle: WaitHandle<'_>) -> Result<(), Error> {
        Ok(self.0.set.watch(handle).map_err(efa_device::Error::os("watch an endpoint"))?)
    }

    /// Makes waiting threads poll again. Call it after changing the state that they poll.
    #[inline]
    pub fn wake(&self) {
        self.0.notifier.notify();
    }

    /// Returns whether it is safe to sleep on the handle (`fi_trywait`). `arm` returns zero if the
    /// awaited event has happened, or else the result of [`CqSource::arm`](crate::CqSource::arm).
    ///
    /// Until this thread next [waits](Self::wait), other threads' waits poll every millisecond.
    pub fn prepare(&self, arm: impl FnOnce(&Notifier) -> Duration) -> bool {
        let mut leader = self.leader();
        leader.event_loop = Some(this_thread());
        if leader.is_taken {
            self.0.notifier.notify();
        }
        drop(self.0.followers.wait_while(leader, |leader| leader.is_taken));
        self.arm(arm)
    }

    fn arm(&self, arm: impl FnOnce(&Notifier) -> Duration) -> bool {
        self.0.notifier.arm();
        self.wake_followers(|_| {});
        let idle = arm(&self.0.notifier);
        if !idle.is_zero() {
            self.0.set.set_timer(idle);
        }
        !idle.is_zero()
    }

    /// Calls `poll` until it returns a value or `timeout` passes. After a short spin it sleeps
    /// between calls, if `arm` allows that as in [`prepare`](Self::prepare). Both get `state`.
    pub fn wait<S, T>(
        &self,
        timeout: Duration,
        state: &mut S,
        mut poll: impl FnMut(&mut S) -> Option<T>,
        mut arm: impl FnMut(&mut S, &Notifier) -> Duration,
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
                    self.sleep(round, left, |notifier| arm(state, notifier));
                }
                // Read before the next poll, so that an event which that poll misses changes it.
                round = Some(self.leader().round);
            }
        }
    }

    fn sleep(&self, round: u64, timeout: Duration, arm: impl FnOnce(&Notifier) -> Duration) {
        let mut leader = self.leader();
        leader.event_loop.take_if(|thread| *thread == this_thread());
        if leader.event_loop.is_some() || std::mem::replace(&mut leader.is_taken, true) {
            // An event loop does not report when it stops sleeping, so its followers poll.
            let timeout =
                if leader.event_loop.is_some() { timeout.min(FOLLOWER_POLL) } else { timeout };
            let is_same_round = |leader: &mut Leader| leader.round == round;
            return drop(self.0.followers.wait_timeout_while(leader, timeout, is_same_round));
        }
        drop(leader);
        // An event loop that prepares after this check finds the notifier armed, and notifies it.
        if self.arm(arm) && self.leader().event_loop.is_none() {
            self.0.set.sleep(timeout)
        } else {
            std::thread::yield_now()
        }
        // Notify, not just disarm: another thread may sleep on the handle that this one prepared.
        self.0.notifier.notify();
        self.wake_followers(|leader| leader.is_taken = false);
    }

    fn wake_followers(&self, change: impl FnOnce(&mut Leader)) {
        let mut leader = self.leader();
        change(&mut leader);
        leader.round += 1;
        self.0.followers.notify_all();
    }

    fn leader(&self) -> MutexGuard<'_, Leader> {
        self.0.leader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set(&self) -> &WaitSet {
        &self.0.set
    }
}
