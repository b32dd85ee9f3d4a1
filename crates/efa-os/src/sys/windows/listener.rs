//! Accepting links from processes of the same user.
//!
//! A named pipe has no backlog: each client uses up one instance. So a thread creates the next one.

use std::collections::VecDeque;
use std::os::windows::io::{AsHandle, BorrowedHandle};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem};

use windows_sys::Win32::Foundation::ERROR_OPERATION_ABORTED;

use super::pipe::Pipe;
use super::user::with_private_access;
use super::wait::is_ready;
use super::{Event, Link, is, lock, wait_any};
use crate::process::Thread;

/// How long the thread waits after the system has failed to create an instance.
const RETRY: Duration = Duration::from_millis(100);

/// The name vanishes with the listener and its links, even if the process is killed.
#[derive(Debug)]
pub struct Listener {
    acceptor: Arc<Acceptor>,
    _thread: Thread,
}

#[derive(Debug)]
struct Acceptor {
    name: String,
    /// The instance that waits for a client, and the links that wait to be accepted.
    state: Mutex<(Pipe, VecDeque<Link>)>,
    has_links: Event,
    /// Set when the instance that the thread waits on has been replaced.
    has_changed: Event,
    must_stop: Event,
}

impl Listener {
    pub fn construct(name: &str) -> io::Result<Self> {
        let first = with_private_access(|access| Pipe::serve(name, true, access))?;
        let acceptor = Arc::new(Acceptor {
            name: name.to_owned(),
            state: Mutex::new((first, VecDeque::new())),
            has_links: Event::construct()?,
            has_changed: Event::construct()?,
            must_stop: Event::construct()?,
        });
        let theirs = acceptor.clone();
        Ok(Self { acceptor, _thread: Thread::construct(c"efa-listener", move || theirs.run())? })
    }

    /// The pipe's access list keeps other users out.
    pub fn accept(&self) -> io::Result<Option<Link>> {
        let mut state = lock(&self.acceptor.state);
        // This finds a connected client even if the thread has not yet run.
        let accepted = self.acceptor.accept_pending(&mut state);
        let link = state.1.pop_front();
        if state.1.is_empty() {
            self.acceptor.has_links.reset();
        }
        if link.is_some() { Ok(link) } else { accepted.map(|()| None) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.acceptor.must_stop.set();
    }
}

impl AsHandle for Listener {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.acceptor.has_links.wait_handle()
    }
}

impl Acceptor {
    fn run(&self) {
        let (must_stop, has_changed) =
            (self.must_stop.wait_handle(), self.has_changed.wait_handle());
        while !is_ready(must_stop) {
            let mut state = lock(&self.state);
            let next = self
                .accept_pending(&mut state)
                .and_then(|()| state.0.wait_handle().try_clone_to_owned());
            self.has_changed.reset();
            drop(state);
            match next {
                Ok(next) => wait_any([must_stop, has_changed, next.as_handle()], Duration::MAX),
                Err(_) => wait_any([must_stop], RETRY),
            }
        }
    }

    /// Replaces the instance if it has a client, even one that has left again.
    fn accept_pending(&self, state: &mut (Pipe, VecDeque<Link>)) -> io::Result<()> {
        let (instance, links) = state;
        match instance.outcome() {
            None => {}
            // Windows cancelled the request because the thread that started it has exited.
            Some(Err(error)) if is(&error, ERROR_OPERATION_ABORTED) => {
                instance.start_listening();
                return self.accept_pending(state);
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
