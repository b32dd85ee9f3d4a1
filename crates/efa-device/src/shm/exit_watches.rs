//! The peer processes that a queue pair watches: each once, however many rings lead to it.

use std::io;
use std::sync::Arc;

use efa_os::process::ExitWatch;
use efa_os::wait::Poller;
use slab::Slab;

/// Names a process for as long as a ring to or from it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WatchId(pub(super) usize);

/// Each watch, and how many rings use it.
#[derive(Debug, Default)]
pub(super) struct ExitWatches(Slab<(Arc<ExitWatch>, usize)>);

impl ExitWatches {
    /// Counts one more ring for `watch`. For the first, `poller` starts to report it by `key`.
    pub(super) fn watch_alloc(
        &mut self,
        watch: Arc<ExitWatch>,
        poller: &Poller,
        key: impl FnOnce(WatchId) -> u64,
    ) -> io::Result<WatchId> {
        if let Some((index, (_, rings))) =
            self.0.iter_mut().find(|(_, (known, _))| Arc::ptr_eq(known, &watch))
        {
            *rings += 1;
            return Ok(WatchId(index));
        }
        watch.watch(poller, key(WatchId(self.0.vacant_key())))?;
        Ok(WatchId(self.0.insert((watch, 1))))
    }

    pub(super) fn watch_release(&mut self, WatchId(index): WatchId, poller: &Poller) {
        self.0[index].1 -= 1;
        if self.0[index].1 == 0 {
            self.0.remove(index).0.unwatch(poller);
        }
    }
}
