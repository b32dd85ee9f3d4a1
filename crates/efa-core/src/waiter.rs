//! Sleeping until a queue or a counter has something.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use efa_os::wait::{Notifier, WaitHandle, WaitSet};

use crate::Error;

/// How long a wait polls before it sleeps. Waking costs about as much.
const SPIN: Duration = Duration::from_micros(50);
/// How often a wait looks while another thread's event loop has the handle.
const NAP: Duration = Duration::from_millis(1);

/// The wait object of a [`Cq`](crate::Cq), a [`Cntr`](crate::Cntr) or an [`EventQueue`](crate::EventQueue), for any
/// number of threads. Clones are the same one.
#[derive(Clone, Debug)]
pub struct Waiter(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    set: WaitSet,
    bell: Notifier,
    /// Arming silences the bell, so only one thread may sleep on it. The others follow that one.
    lead: Mutex<Lead>,
    stirred: Condvar,
}

#[derive(Debug, Default)]
struct Lead {
    is_taken: bool,
    /// Counts the times that followers had to look again.
    round: u64,
    /// The thread whose event loop may be asleep on the handle. All others follow it.
    event_loop: Option<usize>,
}

/// `thread::current` would leave a destructor behind, and that keeps the library loaded.
fn this_thread() -> usize {
    thread_local!(static g_mark: u8 = const { 0 });
    g_mark.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Waiter {
    /// Makes one, with three descriptors.
    pub fn construct() -> Result<Self, Error> {
        let make = || {
            let (set, bell) = (WaitSet::construct()?, Notifier::construct()?);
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
        self.0.bell.notify();
    }

    /// Returns whether it is safe to sleep on the handle. `arm` says for how long: zero if what is
    /// awaited has happened, and otherwise what [`CqSource::arm`](crate::CqSource::arm) says.
    ///
    /// From then until this thread [waits](Self::wait), other threads' waits look every millisecond.
    pub fn prepare(&self, arm: impl FnOnce(&Notifier) -> Duration) -> bool {
        let mut lead = self.lead();
        lead.event_loop = Some(this_thread());
        if lead.is_taken {
            self.0.bell.notify();
        }
        drop(self.0.stirred.wait_while(lead, |lead| lead.is_taken));
        self.arm(arm)
    }

    fn arm(&self, arm: impl FnOnce(&Notifier) -> Duration) -> bool {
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
                    self.sleep(round, left, |bell| arm(state, bell));
                }
                // Before the next poll, so that whatever that misses moves it on.
                round = Some(self.lead().round);
            }
        }
    }

    fn sleep(&self, round: u64, timeout: Duration, arm: impl FnOnce(&Notifier) -> Duration) {
        let mut lead = self.lead();
        lead.event_loop.take_if(|thread| *thread == this_thread());
        if lead.event_loop.is_some() || std::mem::replace(&mut lead.is_taken, true) {
            // An event loop does not say when it stops.
            let timeout = if lead.event_loop.is_some() { timeout.min(NAP) } else { timeout };
            drop(self.0.stirred.wait_timeout_while(lead, timeout, |lead| lead.round == round));
            return;
        }
        drop(lead);
        // An event loop that comes after this look finds the bell armed, and rings it.
        if self.arm(arm) && self.lead().event_loop.is_none() {
            self.0.set.sleep(timeout)
        } else {
            std::thread::yield_now()
        }
        // Not just disarmed: this thread may have prepared the handle for another to sleep on.
        self.0.bell.notify();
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
