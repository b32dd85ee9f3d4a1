//! Where processes of the same user make first contact.
//!
//! A pipe has no backlog: each client takes an instance. So a thread puts up the next one.

use std::collections::VecDeque;
use std::os::windows::io::{AsHandle, BorrowedHandle};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem};

use windows_sys::Win32::Foundation::ERROR_OPERATION_ABORTED;

use super::lock;
use super::pipe::Pipe;
use super::user::with_private_access;
use super::wait::is_ready;
use super::{Event, Link, is, wait_any};
use crate::process::{Thread};

/// How long the thread rests when the system has no room for another instance.
const RETRY: Duration = Duration::from_millis(100);

/// Accepts [`Link`]s. Its name is gone when it and they are, even if the process is killed.
#[derive(Debug)]
pub struct Listener {
    door: Arc<Door>,
    _thread: Thread,
}

#[derive(Debug)]
struct Door {
    name: String,
    /// The instance that waits for a client, and the links that wait to be accepted.
    state: Mutex<(Pipe, VecDeque<Link>)>,
    has_links: Event,
    /// The instance is not the one that the thread waits for.
    has_changed: Event,
    must_stop: Event,
}

impl Listener {
    /// Listens on `name`.
    pub fn construct(name: &str) -> io::Result<Self> {
        let first = with_private_access(|access| Pipe::serve(name, true, access))?;
        let door = Arc::new(Door {
            name: name.to_owned(),
            state: Mutex::new((first, VecDeque::new())),
            has_links: Event::construct()?,
            has_changed: Event::construct()?,
            must_stop: Event::construct()?,
        });
        let theirs = door.clone();
        Ok(Self { door, _thread: Thread::construct(c"efa-listener", move || theirs.attend())? })
    }

    /// The next waiting link, if any. The system turns other users away.
    pub fn accept(&self) -> io::Result<Option<Link>> {
        let mut state = lock(&self.door.state);
        // A client that has connected is found, however far the thread lags.
        let admitted = self.door.admit(&mut state);
        let link = state.1.pop_front();
        if state.1.is_empty() {
            self.door.has_links.reset();
        }
        if link.is_some() { Ok(link) } else { admitted.map(|()| None) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.door.must_stop.set();
    }
}

impl AsHandle for Listener {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.door.has_links.wait_handle()
    }
}

impl Door {
    fn attend(&self) {
        let (must_stop, has_changed) =
            (self.must_stop.wait_handle(), self.has_changed.wait_handle());
        while !is_ready(must_stop) {
            let mut state = lock(&self.state);
            let next =
                self.admit(&mut state).and_then(|()| state.0.wait_handle().try_clone_to_owned());
            self.has_changed.reset();
            drop(state);
            match next {
                Ok(next) => wait_any([must_stop, has_changed, next.as_handle()], Duration::MAX),
                Err(_) => wait_any([must_stop], RETRY),
            }
        }
    }

    /// Replaces the instance if it has a client, even one that has left again.
    fn admit(&self, state: &mut (Pipe, VecDeque<Link>)) -> io::Result<()> {
        let (instance, links) = state;
        match instance.outcome() {
            None => {}
            // The thread that started to listen has ended.
            Some(Err(error)) if is(&error, ERROR_OPERATION_ABORTED) => {
                instance.start_listening();
                return self.admit(state);
            }
            Some(_) => {
                self.has_links.set();
                let next = with_private_access(|access| Pipe::serve(&self.name, false, access))?;
                links.push_back(Link::on(mem::replace(instance, next)));
                self.has_changed.set();
            }
        }
        Ok(())
    }
}
