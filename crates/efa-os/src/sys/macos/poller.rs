//! A kqueue, through the `polling` crate.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use polling::{Event, Events, PollMode};

use super::WaitHandle;

#[derive(Debug)]
pub struct Poller(pub(super) polling::Poller);

impl Poller {
    pub fn construct() -> io::Result<Self> {
        polling::Poller::new().map(Self)
    }

    pub fn watch(&self, source: impl AsFd, key: u64) -> io::Result<()> {
        let (source, event) = (source.as_fd(), Event::readable(key as usize));
        // SAFETY: kqueue drops a descriptor when it closes, so a stale entry is never used.
        unsafe { self.0.add_with_mode(&source, event, PollMode::Level) }
            // `polling` still lists the number of a descriptor that closed while it was watched.
            .or_else(|_| self.0.modify_with_mode(source, event, PollMode::Level))
    }

    pub fn unwatch(&self, source: impl AsFd) {
        _ = self.0.delete(source);
    }

    pub fn ready(&self, keys: &mut Vec<u64>) {
        let mut events = Events::new();
        _ = self.0.wait(&mut events, Some(Duration::ZERO));
        keys.extend(events.iter().map(|event| event.key as u64));
    }

    /// A kqueue stays readable until its events are collected.
    pub fn refresh(&self) {
        self.ready(&mut Vec::new());
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
