//! The progress thread, which acknowledges and retransmits while the application makes no call, as
//! an adapter would.
//!
//! While the application keeps calling, the thread only checks the time once a tick. Otherwise it
//! blocks on the socket, and the application's polls cost no system call until there is an event.

use std::io;
use std::net::UdpSocket;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use efa_os::process::Thread;
use efa_os::wait::Notifier;

use super::driver::{self, Driver};
use super::peer::Flush;
use super::{MICROSECOND, NEVER, Nanos};

const TICK: Duration = Duration::from_millis(1);
/// The thread takes over once the application has made no call for this long.
pub(super) const TAKEOVER_DELAY: Nanos = 200 * MICROSECOND;

#[derive(Debug)]
pub(super) struct ProgressThread {
    shared: Arc<Shared>,
    thread: Option<Thread>,
}

/// The state that the application's calls and the progress thread share.
#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    /// Whether a poll has work to do. This changes only under the lock.
    is_active: AtomicBool,
    must_stop: AtomicBool,
    /// Wakes the progress thread.
    notifier: Notifier,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) driver: Driver,
    /// When the application last called, or `None` if it has handed over to the progress thread.
    last_call: Option<Nanos>,
    /// Whether the progress thread is blocked on the socket.
    is_on_socket: bool,
    /// Wakes the application, if the queue pair may sleep.
    waiter: Option<Notifier>,
}

impl ProgressThread {
    pub(super) fn construct(driver: Driver, waiter: Option<Notifier>) -> io::Result<Self> {
        let socket = driver.socket.socket.clone();
        let shared = Arc::new(Shared {
            state: Mutex::new(State { driver, last_call: None, is_on_socket: true, waiter }),
            is_active: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
            notifier: Notifier::construct()?,
        });
        shared.notifier.arm();
        let theirs = shared.clone();
        let thread = Some(Thread::construct(c"efa-udp", move || theirs.run(&socket))?);
        Ok(Self { shared, thread })
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.shared.is_active.load(Relaxed)
    }

    /// The caller must hold the lock.
    #[inline]
    pub(super) fn set_active(&self, is_active: bool) {
        self.shared.is_active.store(is_active, Relaxed);
    }

    /// Returns `None` in a forked child, which lacks the thread and must not send as its parent.
    #[inline]
    pub(super) fn lock(&self) -> Option<MutexGuard<'_, State>> {
        self.thread.as_ref().filter(|thread| !thread.is_inherited())?;
        Some(self.shared.lock())
    }

    /// Records that the application made progress at `now`. `None` hands over to the thread.
    #[inline]
    pub(super) fn record_call(&self, mut state: MutexGuard<'_, State>, now: Option<Nanos>) {
        state.last_call = now;
        let was_on_socket = std::mem::take(&mut state.is_on_socket);
        // Unlock first, or the thread would wake only to find the lock held.
        drop(state);
        if was_on_socket || now.is_none() {
            self.shared.notifier.notify();
        }
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take().filter(|thread| !thread.is_inherited()) {
            self.shared.must_stop.store(true, SeqCst);
            self.shared.notifier.notify();
            drop(thread);
            self.shared.lock().driver.disconnect();
        }
    }
}

impl Shared {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, socket: &UdpSocket) {
        let mut socket_timeout = Some(Duration::MAX);
        while !self.must_stop.load(SeqCst) {
            match (socket_timeout, self.notifier.wait_handle()) {
                (Some(time), notifier) => efa_os::wait::wait_datagram(socket, Some(notifier), time),
                (None, notifier) => efa_os::wait::wait_any([notifier], TICK),
            }
            // Arming may clear a notification, but the code below then sees its cause.
            self.notifier.arm();
            socket_timeout = self.progress_once();
        }
    }

    /// Makes progress, unless the application does. Returns how long to block on the socket, or
    /// `None` while the application is calling.
    fn progress_once(&self) -> Option<Duration> {
        let mut state = match self.state.try_lock() {
            Ok(state) if !self.must_stop.load(SeqCst) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            _ => return None,
        };
        let now = driver::now();
        state.is_on_socket = state.last_call.is_none_or(|at| now >= at + TAKEOVER_DELAY);
        if !state.is_on_socket {
            return None;
        }
        state.driver.progress(now, Flush::Immediate);
        let (due, has_events) = (state.driver.transport.due(), state.driver.transport.has_events());
        self.is_active.fetch_or(has_events, Relaxed);
        let waiter = state.waiter.clone().filter(|_| has_events);
        drop(state);
        waiter.inspect(Notifier::notify);
        let left = Duration::from_nanos(due.saturating_sub(driver::now()));
        Some(if due == NEVER { Duration::MAX } else { left })
    }
}
