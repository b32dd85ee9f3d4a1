//! The event queue: what has happened that is no operation's completion.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Error, Waiter};

/// Peers cause failures, so they must not be able to fill memory with them.
const MAX_FAILURES: usize = 1024;

/// An entry of an [`EventQueue`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The program's own.
    User {
        /// Any number.
        kind: u32,
        /// Any bytes.
        bytes: Vec<u8>,
    },
    /// An endpoint has refused a peer's operation, and could not tell that peer.
    Failure {
        /// What the endpoint was bound with.
        context: usize,
        /// Who, and why.
        error: Error,
    },
}

/// Events of any number of endpoints, for any threads. Clones are the same queue.
///
/// Reading it drives no endpoint. While 1,024 events are unread, further failures go to the log.
#[derive(Clone, Debug)]
pub struct EventQueue(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    events: Mutex<VecDeque<Event>>,
    waiter: Option<Waiter>,
}

impl EventQueue {
    /// Opens an empty one.
    pub fn open() -> Self {
        Self(Arc::default())
    }

    /// The same, and each event wakes `waiter`.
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

    /// Shows the oldest event to `look`, and takes it if that says so.
    pub fn poll_if(&self, look: impl FnOnce(&Event) -> bool) -> Option<Event> {
        self.events().pop_front_if(|event| look(event))
    }

    /// Whether it has no event.
    pub fn is_empty(&self) -> bool {
        self.events().is_empty()
    }

    /// Takes the oldest event, once there is one. It must have been opened with a waiter.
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
