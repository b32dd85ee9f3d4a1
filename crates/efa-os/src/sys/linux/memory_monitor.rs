//! The memory monitor of the registration cache: it learns that memory has lost its pages before
//! anyone can use those addresses again.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use smallvec::SmallVec;

use super::hooks::{self, Epoch};
use super::uffd_monitor::{self, UffdMonitor};
use super::unmap_log::EVERYTHING;
use super::userfault::RangeState;
use super::{fork_guard, maps};
use crate::host::now;
use crate::process::Owner;

/// How long a check waits for other threads' unmapping to pause.
const MAX_WAIT: Duration = Duration::from_millis(2);

/// Reports ranges that were unmapped, replaced, moved or discarded.
///
/// A monitored range still has its pages if [`confirms`](Self::confirms) says so, and a
/// [`drain`](Self::drain) *after that* reports no part of it.
#[derive(Debug)]
pub struct MemoryMonitor(Source);

#[derive(Debug)]
enum Source {
    Kernel(Arc<UffdMonitor>),
    Hooks(Owner),
}

/// One reader's position in a [`MemoryMonitor`]'s log of events.
#[derive(Debug, Default)]
pub struct Cursor(u64);

/// A range that a [`MemoryMonitor`] monitors.
#[derive(Clone, Debug)]
pub struct MonitoredRange {
    /// The pages, as one range for each mapping.
    pieces: SmallVec<[Range<usize>; 2]>,
    /// With hooks, the period during which they are known to see every call.
    epoch: Option<Epoch>,
}

impl MemoryMonitor {
    /// Starts monitoring. With userfaultfd, the first monitor of a process starts a thread, which
    /// stops with the last monitor. Without userfaultfd, this patches libc.
    ///
    /// # Errors
    /// Neither mechanism works reliably on this system. The message gives the reason for each.
    pub fn construct() -> io::Result<Self> {
        drop(maps::list()?);
        let source = uffd_monitor::initialize().map(Source::Kernel).or_else(|first| {
            let both = |second| io::Error::other(format!("userfaultfd: {first}; hooks: {second}"));
            hooks::install().map(|()| Source::Hooks(Owner::default())).map_err(both)
        });
        source.map(Self)
    }

    /// Names the mechanism in use.
    pub fn source(&self) -> &'static str {
        match self.0 {
            Source::Kernel(_) => "userfaultfd",
            Source::Hooks(_) => "hooks in libc",
        }
    }

    /// Returns `false` in a forked child, where nothing is monitored.
    pub fn is_live(&self) -> bool {
        match &self.0 {
            Source::Kernel(monitor) => monitor.is_live(),
            Source::Hooks(owner) => owner.is_this_process(),
        }
    }

    /// Has `release` called before each `fork` that would have to copy registered pages.
    pub fn before_fork(&self, release: Weak<dyn Fn() + Send + Sync>) {
        fork_guard::call_before_fork(release);
    }

    /// Starts to monitor `range`. userfaultfd registers the whole of each mapping: registering a
    /// part would split the mapping, and the program's `mremap` would then fail.
    ///
    /// # Errors
    /// The range is not private anonymous memory: the pages of a file, of shared memory and of
    /// hugetlbfs can be taken away with no event. The hooks may also be unable to see every call.
    pub fn add(&self, range: &Range<usize>) -> io::Result<MonitoredRange> {
        let has_hooks = matches!(self.0, Source::Hooks(_));
        let epoch = has_hooks.then(hooks::check).transpose()?.inspect(|_| hooks::record_heap_end());
        let mut rest = maps::pages_of(range, rustix::param::page_size());
        let mut pieces = SmallVec::new();
        for vma in maps::list()? {
            let vma = vma?;
            if vma.pages.end <= rest.start {
                continue;
            } else if vma.pages.start > rest.start || !vma.is_private_anonymous() {
                break;
            }
            if let Source::Kernel(monitor) = &self.0 {
                monitor.userfault.register(&vma.pages)?;
            }
            pieces.push(rest.start..rest.end.min(vma.pages.end));
            rest.start = vma.pages.end;
            if rest.is_empty() {
                return Ok(MonitoredRange { pieces, epoch });
            }
        }
        Err(io::Error::other("it is not private anonymous memory"))
    }

    /// Whether the range is still monitored, and no event for it is pending.
    ///
    /// This has to ask the kernel, which frees addresses before it sends the event, so another
    /// thread may have mapped them again by then. And `shmat` replaces a mapping with no event at
    /// all.
    pub fn confirms(&self, range: &MonitoredRange) -> bool {
        let Source::Kernel(monitor) = &self.0 else {
            return range.epoch.is_some_and(Epoch::is_current);
        };
        let mut deadline = None;
        range.pieces.iter().all(|pages| {
            loop {
                match monitor.userfault.range_state(pages) {
                    RangeState::Changing if now() < *deadline.get_or_insert(now() + MAX_WAIT) => {
                        thread::yield_now();
                    }
                    range_state => return range_state == RangeState::Registered,
                }
            }
        })
    }

    /// Reports every range that has lost its pages since `cursor`, and perhaps more.
    pub fn drain(&self, cursor: &mut Cursor, mut report: impl FnMut(Range<usize>)) {
        let Source::Kernel(monitor) = &self.0 else { return hooks::drain(&mut cursor.0, report) };
        match monitor.stable_count() {
            Some(count) => monitor.log.read(std::mem::replace(&mut cursor.0, count)..count, report),
            None => report(EVERYTHING),
        }
    }
}

impl Drop for MemoryMonitor {
    fn drop(&mut self) {
        if let Source::Kernel(monitor) = &self.0 {
            uffd_monitor::finalize(monitor);
        }
    }
}
