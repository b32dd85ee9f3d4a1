//! Readiness of many descriptors: an epoll instance.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{Timespec, epoll};

use super::WaitHandle;

/// Reports which of many descriptors are readable. It is level-triggered.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// Creates a poller with no sources.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn construct() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Reports `key` whenever `source` is readable.
    ///
    /// # Errors
    /// `AlreadyExists` if `source` is watched already. The kernel may also be out of memory.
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

    /// Clears stale readiness from the wait handle. Only macOS and Windows need this.
    #[inline]
    pub fn refresh(&self) {}

    /// Returns a handle that is ready while any source is.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
