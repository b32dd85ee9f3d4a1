//! The thread that acknowledges and retransmits while the owner does not call, as an adapter would.
//!
//! While the owner keeps calling, the keeper only looks at the time once a tick. Otherwise it sleeps
//! on the socket, and the owner's polls cost no system call until it has something for them.

use std::io;
use std::net::UdpSocket;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use efa_os::process::Thread;
use efa_os::wait::Notifier;

use super::driver::{self, Driver};
use super::peer::Haste;
use super::{MICROSECOND, NEVER, Nanos};

const TICK: Duration = Duration::from_millis(1);
/// An owner that has not called for this long has stopped.
pub(super) const ABSENCE: Nanos = 200 * MICROSECOND;

#[derive(Debug)]
pub(super) struct Keeper {
    desk: Arc<Desk>,
    thread: Option<Thread>,
}

/// What the owner and the keeper share.
#[derive(Debug)]
struct Desk {
    state: Mutex<State>,
    /// The owner's polls have something to do. It changes only under the lock.
    is_active: AtomicBool,
    must_stop: AtomicBool,
    /// Wakes the keeper.
    bell: Notifier,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) driver: Driver,
    /// When the owner last called, unless it has left the work to the keeper.
    visited_at: Option<Nanos>,
    /// The keeper sleeps on the socket.
    is_on_duty: bool,
    /// Wakes the owner, if that may sleep.
    owners_bell: Option<Notifier>,
}

impl Keeper {
    pub(super) fn construct(driver: Driver, owners_bell: Option<Notifier>) -> io::Result<Self> {
        let socket = driver.socket.socket.clone();
        let desk = Arc::new(Desk {
            state: Mutex::new(State { driver, visited_at: None, is_on_duty: true, owners_bell }),
            is_active: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
            bell: Notifier::construct()?,
        });
        desk.bell.arm();
        let theirs = desk.clone();
        let thread = Some(Thread::construct(c"efa-udp", move || theirs.run(&socket))?);
        Ok(Self { desk, thread })
    }

    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.desk.is_active.load(Relaxed)
    }

    /// Call it with the lock held.
    #[inline]
    pub(super) fn set_active(&self, is_active: bool) {
        self.desk.is_active.store(is_active, Relaxed);
    }

    /// `None` in a forked child, which has no keeper, and must not speak in its parent's name.
    #[inline]
    pub(super) fn lock(&self) -> Option<MutexGuard<'_, State>> {
        self.thread.as_ref().filter(|thread| !thread.is_inherited())?;
        Some(self.desk.lock())
    }

    /// The owner does the work itself from `now` on, or with `None` leaves it to the keeper.
    #[inline]
    pub(super) fn note_visit(&self, mut state: MutexGuard<'_, State>, now: Option<Nanos>) {
        state.visited_at = now;
        let was_on_duty = std::mem::take(&mut state.is_on_duty);
        // Or the keeper would wake to find the lock taken.
        drop(state);
        if was_on_duty || now.is_none() {
            self.desk.bell.notify();
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take().filter(|thread| !thread.is_inherited()) {
            self.desk.must_stop.store(true, SeqCst);
            self.desk.bell.notify();
            drop(thread);
            self.desk.lock().driver.say_farewell();
        }
    }
}

impl Desk {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, socket: &UdpSocket) {
        let mut duty = Some(Duration::MAX);
        while !self.must_stop.load(SeqCst) {
            match (duty, self.bell.wait_handle()) {
                (Some(time), bell) => efa_os::wait::wait_datagram(socket, Some(bell), time),
                (None, bell) => efa_os::wait::wait_any([bell], TICK),
            }
            // A ring that arming swallows was for something that shows below.
            self.bell.arm();
            duty = self.take_turn();
        }
    }

    /// Returns how long it may sleep on the socket, or `None` if the owner does the work.
    fn take_turn(&self) -> Option<Duration> {
        let mut state = match self.state.try_lock() {
            Ok(state) if !self.must_stop.load(SeqCst) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            _ => return None,
        };
        let now = driver::now();
        state.is_on_duty = state.visited_at.is_none_or(|at| now >= at + ABSENCE);
        if !state.is_on_duty {
            return None;
        }
        state.driver.tend(now, Haste::Now);
        let (due, has_events) = (state.driver.transport.due(), state.driver.transport.has_events());
        self.is_active.fetch_or(has_events, Relaxed);
        let owners_bell = state.owners_bell.clone().filter(|_| has_events);
        drop(state);
        owners_bell.inspect(Notifier::notify);
        let left = Duration::from_nanos(due.saturating_sub(driver::now()));
        Some(if due == NEVER { Duration::MAX } else { left })
    }
}
