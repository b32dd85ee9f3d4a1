//! Waiting for any of many things.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{self, PollFd, PollFlags, Timespec, epoll};

/// Something to sleep on: a descriptor that becomes readable.
pub type WaitHandle<'a> = BorrowedFd<'a>;

/// Sleeps until one of `handles` is ready, a signal arrives or `timeout` has passed.
pub fn wait_any<'a>(handles: impl IntoIterator<Item = WaitHandle<'a>>, timeout: Duration) {
    let watch = |handle| PollFd::from_borrowed_fd(handle, PollFlags::IN);
    let mut handles: smallvec::SmallVec<[_; 4]> = handles.into_iter().map(watch).collect();
    // Waking early is always allowed, so an error needs no handling.
    let _ = event::poll(&mut handles, Timespec::try_from(timeout).ok().as_ref());
}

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

    /// Ready while any source is.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.as_fd()
    }
}
