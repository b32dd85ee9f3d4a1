//! Waiting for any of many things.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{Timespec, epoll};

use super::WaitHandle;

/// Says which of many listeners and links have something to read.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// Watches nothing yet.
    pub fn construct() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Reports `key` whenever `source` has something to read.
    pub fn watch(&self, source: impl AsFd, key: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, source, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?)
    }

    /// Stops watching `source`. Closing it is not enough if a forked child still has it.
    pub fn unwatch(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.0, source);
    }

    /// Appends the keys of some of the sources that are ready now.
    pub fn ready(&self, keys: &mut Vec<u64>) {
        let mut events = [MaybeUninit::uninit(); 64];
        if let Ok((events, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
            keys.extend(events.iter().map(|event| event.data.u64()));
        }
    }

    /// Its handle is never ready for a source that no longer is.
    #[inline]
    pub fn refresh(&self) {}

    /// Ready while any source is.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
