//! The event queue (`fid_eq`), for events that are not the completion of an operation.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Error, Waiter};

/// The bound on queued failures. Peers cause them, and must not be able to exhaust memory.
const MAX_FAILURES: usize = 1024;

/// An entry of an [`EventQueue`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// An event that the program wrote (`fi_eq_write`).
    User {
        /// The program's event number.
        kind: u32,
        /// The program's event data.
        bytes: Vec<u8>,
    },
    /// An endpoint rejected a peer's operation, and could not tell the peer.
    Failure {
        /// The context that the endpoint was bound with.
        context: usize,
        /// The peer and the cause.
        error: Error,
    },
}

/// A queue of events from any number of endpoints and threads. Clones share one queue.
///
/// Reading it progresses no endpoint. While 1,024 events are unread, failures go to the log.
#[derive(Clone, Debug)]
pub struct EventQueue(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    events: Mutex<VecDeque<Event>>,
    waiter: Option<Waiter>,
}

impl EventQueue {
    /// Opens an empty queue.
    pub fn open() -> Self {
        Self(Arc::default())
    }

    /// Opens an empty queue that wakes `waiter` on each event.
    pub fn open_with(waiter: &Waiter) -> Self {
        Self(Arc::new(Inner { waiter: Some(waiter.clone()), ..Inner::default() }))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Adds an event.
    pub fn write(&self, event: Event) {
        let mut events = self.events();
        match event {
            Event::Failure { error, .. } if events.len() >= MAX_FAILURES => {
                tracing::warn!("the event queue is full: {error}");
            }
            event => events.push_back(event),
        }
        drop(events);
        self.0.waiter.iter().for_each(Waiter::wake);
    }

    /// Takes the oldest event.
    pub fn poll(&self) -> Option<Event> {
        self.events().pop_front()
    }

    /// Passes the oldest event to `look`, and takes it if `look` returns `true`.
    pub fn poll_if(&self, look: impl FnOnce(&Event) -> bool) -> Option<Event> {
        self.events().pop_front_if(|event| look(event))
    }

    /// Whether the queue has no event.
    pub fn is_empty(&self) -> bool {
        self.events().is_empty()
    }

    /// Waits for an event, and takes the oldest.
    ///
    /// # Errors
    /// [`Error::TimedOut`], or [`Error::Invalid`] if the queue was opened without a waiter.
    pub fn wait(&self, timeout: Duration) -> Result<Event, Error> {
        let waiter = self.0.waiter.as_ref().ok_or_else(Error::no_waiter)?;
        let idle =
            |(): &mut (), _: &_| if self.is_empty() { Duration::MAX } else { Duration::ZERO };
        waiter.wait(timeout, &mut (), |()| self.poll(), idle).ok_or(Error::TimedOut)
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.0.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
