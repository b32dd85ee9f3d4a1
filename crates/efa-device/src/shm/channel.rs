//! How one end of a ring signals the other.
//!
//! At first that is the ring's socket (*link*), which also closes when the peer dies. A link costs
//! a descriptor at each end, so the two ends *unlink* where they can see each other in `/proc`:
//!
//! 1. The reader maps the writer's doorbell, watches the exit pipe of its process, and sends
//!    [`Control::Unlink`](super::control::Control::Unlink).
//! 2. The writer does the same for the reader, sets [`UNLINKED`](super::ring::UNLINKED), and closes
//!    the link.
//! 3. The reader finds that flag, and closes its end.
//!
//! Each end sends its wake-ups to the other's wake socket from its own first step on, so none goes
//! to a link that has closed. If a step fails, both ends keep the link.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use efa_os::ipc::{Link, Shared, WakeSocket};
use efa_os::wait::Poller;

use super::control;
use super::doorbell::Doorbell;
use super::exit_watches::{ExitWatches, WatchId};
use super::ring::{ENDED, Ring};

/// One end's means of signalling the other. It has a link, a bypass, or both.
#[derive(Debug)]
pub(super) struct Channel {
    pub(super) link: Option<Link>,
    /// The other end's doorbell. A channel with a bypass has it.
    pub(super) doorbell: Option<Shared<Doorbell>>,
    pub(super) bypass: Option<Bypass>,
}

/// What takes the place of a link.
#[derive(Debug)]
pub(super) struct Bypass {
    /// This queue pair's wake socket, and the id of the peer's.
    pub(super) from: Arc<WakeSocket>,
    pub(super) to: u64,
    /// The watch on the peer's process.
    pub(super) watch: WatchId,
}

impl Channel {
    pub(super) fn construct(link: Link) -> Self {
        Self { link: Some(link), doorbell: None, bypass: None }
    }

    pub(super) fn watch(&self) -> Option<WatchId> {
        self.bypass.as_ref().map(|bypass| bypass.watch)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn wake(&self) {
        match &self.bypass {
            Some(bypass) => bypass.from.wake(bypass.to),
            None => self.link.iter().for_each(control::send_wake),
        }
    }

    /// Sets [`ENDED`] and `flags` in the state of `ring`, and tells the other end unless that was
    /// first.
    pub(super) fn end(&self, ring: &Ring, flags: u32) {
        if ring.state.0.fetch_or(ENDED | flags, AcqRel) & ENDED == 0 {
            self.doorbell.iter().for_each(|doorbell| doorbell.announce_end());
            match &self.bypass {
                Some(_) => self.wake(),
                None => self.link.iter().for_each(control::send_disconnect),
            }
        }
    }

    /// Removes all that `poller` watches for this channel.
    pub(super) fn unwatch(&mut self, poller: &Poller, watches: &mut ExitWatches) {
        self.unlink(poller);
        self.bypass.take().iter().for_each(|bypass| watches.watch_release(bypass.watch, poller));
    }

    pub(super) fn unlink(&mut self, poller: &Poller) {
        self.link.take().iter().for_each(|link| poller.unwatch(link));
    }
}
