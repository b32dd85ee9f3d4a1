//! Sleeping until a queue or a counter has something.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use efa_os::wait::{Notifier, WaitHandle, WaitSet};

use crate::Error;

/// How long a wait polls before it sleeps. Waking costs about as much.
const SPIN: Duration = Duration::from_micros(50);
/// How often a wait looks while another thread's event loop has the handle.
const FOLLOWER_POLL: Duration = Duration::from_millis(1);

/// The wait object of a [`Cq`](crate::Cq), a [`Cntr`](crate::Cntr) or an [`EventQueue`](crate::EventQueue), for any
/// number of threads. Clones are the same one.
#[derive(Clone, Debug)]
pub struct Waiter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    set: WaitSet,
    notifier: Notifier,
    /// Arming silences the notifier, so only one thread may sleep on it. The others follow that one.
    leader: Mutex<Leader>,
    followers: Condvar,
}

#[derive(Debug, Default)]
struct Leader {
    is_taken: bool,
    /// Counts the times that followers had to look again.
    round: u64,
    /// The thread whose event loop may be asleep on the handle. All others follow it.
    event_loop: Option<usize>,
}

/// `thread::current` would leave a destructor behind, and that keeps the library loaded.
fn this_thread() -> usize {
    thread_local!(static g_marker: u8 = const { 0 });
    g_marker.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Waiter {
    /// Makes one, with three descriptors.
    pub fn construct() -> Result<Self, Error> {
        let make = || {
            let (set, notifier) = (WaitSet::construct()?, Notifier::construct()?);
            set.watch(notifier.wait_handle())?;
            std::io::Result::Ok(Inner {
                set,
                notifier,
                leader: Mutex::default(),
                followers: Condvar::new(),
            })
        };
        Ok(Self(Arc::new(make().map_err(efa_device::Error::os("make a wait object"))?)))
    }

    /// What a program's own event loop sleeps on, once
    /// [`Cq::prepare_to_sleep`](crate::Cq::prepare_to_sleep) has allowed it.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.set.wait_handle()
    }

    /// Ends sleeps when `handle` is ready, which a [`Cq`](crate::Cq) arranges for its endpoints.
    pub fn watch(&self, handle: WaitHandle<'_>) -> Result<(), Error> {
        Ok(self.0.set.watch(handle).map_err(efa_device::Error::os("watch an endpoint"))?)
    }

    /// Makes the threads that wait look again. First change what they look at.
    #[inline]
    pub fn wake(&self) {
        self.0.notifier.notify();
    }

    /// Returns whether it is safe to sleep on the handle. `arm` says for how long: zero if what is
    /// awaited has happened, and otherwise what [`CqSource::arm`](crate::CqSource::arm) says.
    ///
    /// From then until this thread [waits](Self::wait), other threads' waits look every millisecond.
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

    /// Calls `poll` until it gives something, or `timeout` has passed. After a moment it sleeps in
    /// between, whenever `arm` allows that, as for [`prepare`](Self::prepare).
    ///
    /// Both get `state`, since they never run at once.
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
                // Before the next poll, so that whatever that misses moves it on.
                round = Some(self.leader().round);
            }
        }
    }

    fn sleep(&self, round: u64, timeout: Duration, arm: impl FnOnce(&Notifier) -> Duration) {
        let mut leader = self.leader();
        leader.event_loop.take_if(|thread| *thread == this_thread());
        if leader.event_loop.is_some() || std::mem::replace(&mut leader.is_taken, true) {
            // An event loop does not say when it stops.
            let timeout =
                if leader.event_loop.is_some() { timeout.min(FOLLOWER_POLL) } else { timeout };
            drop(
                self.0
                    .followers
                    .wait_timeout_while(leader, timeout, |leader| leader.round == round),
            );
            return;
        }
        drop(leader);
        // An event loop that comes after this look finds the notifier armed, and rings it.
        if self.arm(arm) && self.leader().event_loop.is_none() {
            self.0.set.sleep(timeout)
        } else {
            std::thread::yield_now()
        }
        // Not just disarmed: this thread may have prepared the handle for another to sleep on.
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
