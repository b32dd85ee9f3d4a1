//! Waiting for any of many things.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use rustix::event::kqueue::{Event, EventFilter, EventFlags, kevent, kqueue};

use super::WaitHandle;

/// Says which of many listeners and links have something to read.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// Watches nothing yet.
    pub fn construct() -> io::Result<Self> {
        Ok(Self(kqueue()?))
    }

    /// Reports `key` whenever `source` has something to read.
    pub fn watch(&self, source: impl AsFd, key: u64) -> io::Result<()> {
        self.change(EventFilter::Read(source.as_fd().as_raw_fd()), EventFlags::ADD, key)
    }

    /// Stops watching `source`.
    pub fn unwatch(&self, source: impl AsFd) {
        _ = self.change(EventFilter::Read(source.as_fd().as_raw_fd()), EventFlags::DELETE, 0);
    }

    /// Appends the keys of some of the sources that are ready now.
    pub fn ready(&self, keys: &mut Vec<u64>) {
        let mut events = [MaybeUninit::<Event>::uninit(); 64];
        // SAFETY: no change names a descriptor.
        if let Ok((events, _)) = unsafe { kevent(&self.0, &[], &mut events, Some(Duration::ZERO)) }
        {
            keys.extend(events.iter().map(|event| event.udata().addr() as u64));
        }
    }

    /// Makes its handle forget the sources that are no longer ready, as a look at them does.
    pub fn refresh(&self) {
        self.ready(&mut Vec::new());
    }

    /// Ready once any source is, and until [`ready`](Self::ready) finds that none is.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }

    pub(super) fn change(&self, what: EventFilter, how: EventFlags, key: u64) -> io::Result<()> {
        let change = Event::new(what, how, ptr::without_provenance_mut(key as usize));
        let no_events: &mut [Event] = &mut [];
        // SAFETY: the kernel forgets a descriptor that closes, and we never act on one through it.
        unsafe { kevent(&self.0, &[change], no_events, Some(Duration::ZERO)) }?;
        Ok(())
    }
}
