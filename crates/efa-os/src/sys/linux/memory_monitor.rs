//! Learning that memory has lost its pages, before anyone can use its addresses again.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use smallvec::SmallVec;

use super::hooks::{self, Epoch};
use super::monitor::{self, Monitor};
use super::unmap_log::EVERYTHING;
use super::userfault::Standing;
use super::{fork_guard, maps};
use crate::process::{Owner};
use crate::host::{now};

/// How long a check waits for other threads' unmapping to pause.
const PATIENCE: Duration = Duration::from_millis(2);

/// Reports ranges that were unmapped, replaced, moved or discarded.
///
/// MonitoredRange memory has the pages that it had if [`confirms`](Self::confirms) says so, and a
/// [`drain`](Self::drain) *after that* reports none of it.
#[derive(Debug)]
pub struct MemoryMonitor(Source);

#[derive(Debug)]
enum Source {
    Kernel(Arc<Monitor>),
    Hooks(Owner),
}

/// How far one reader has come in the reports.
#[derive(Debug, Default)]
pub struct Cursor(u64);

/// A range that is being watched.
#[derive(Clone, Debug)]
pub struct MonitoredRange {
    /// Its pages, in one piece for each mapping.
    pieces: SmallVec<[Range<usize>; 2]>,
    /// With hooks, for how long they are known to see all.
    epoch: Option<Epoch>,
}

impl MemoryMonitor {
    /// It fails if this system has no reliable way. With userfaultfd, the first of a process starts
    /// a thread, which ends with the last. Without, it patches libc.
    pub fn construct() -> io::Result<Self> {
        drop(maps::list()?);
        let source = monitor::initialize().map(Source::Kernel).or_else(|first| {
            let both = |second| io::Error::other(format!("userfaultfd: {first}; hooks: {second}"));
            hooks::install().map(|()| Source::Hooks(Owner::default())).map_err(both)
        });
        source.map(Self)
    }

    /// What it learns from, in words.
    pub fn source(&self) -> &'static str {
        match self.0 {
            Source::Kernel(_) => "userfaultfd",
            Source::Hooks(_) => "hooks in libc",
        }
    }

    /// `false` in a forked child, where nothing is watched.
    pub fn is_live(&self) -> bool {
        match &self.0 {
            Source::Kernel(monitor) => monitor.is_live(),
            Source::Hooks(owner) => owner.is_this_process(),
        }
    }

    /// Has `release` called before each `fork` at which registered pages are a burden.
    pub fn before_fork(&self, release: Weak<dyn Fn() + Send + Sync>) {
        fork_guard::call_before_fork(release);
    }

    /// Watches `range`, if it is private anonymous memory. The pages of a file, of shared memory
    /// and of hugetlbfs can be taken away with no word to this process.
    ///
    /// The kernel watches all of each mapping: watching a part would split it, and its owner's
    /// `mremap` would then fail.
    pub fn add(&self, range: &Range<usize>) -> io::Result<MonitoredRange> {
        let has_hooks = matches!(self.0, Source::Hooks(_));
        let epoch = has_hooks.then(hooks::check).transpose()?.inspect(|_| hooks::note_heap());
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

    /// Whether it is still watched, and no report is on its way.
    ///
    /// The kernel has to be asked. It frees addresses before it reports that, so another thread can
    /// have mapped them anew by then. And `shmat` replaces a mapping with no report at all.
    pub fn confirms(&self, watched: &MonitoredRange) -> bool {
        let Source::Kernel(monitor) = &self.0 else {
            return watched.epoch.is_some_and(Epoch::lasts);
        };
        let mut deadline = None;
        watched.pieces.iter().all(|pages| {
            loop {
                match monitor.userfault.standing(pages) {
                    Standing::Changing if now() < *deadline.get_or_insert(now() + PATIENCE) => {
                        thread::yield_now();
                    }
                    standing => return standing == Standing::Registered,
                }
            }
        })
    }

    /// Reports what has lost its pages since `cursor`, and perhaps more.
    pub fn drain(&self, cursor: &mut Cursor, mut report: impl FnMut(Range<usize>)) {
        let Source::Kernel(monitor) = &self.0 else { return hooks::drain(&mut cursor.0, report) };
        match monitor.settled_count() {
            Some(count) => monitor.log.read(std::mem::replace(&mut cursor.0, count)..count, report),
            None => report(EVERYTHING),
        }
    }
}

impl Drop for MemoryMonitor {
    fn drop(&mut self) {
        if let Source::Kernel(monitor) = &self.0 {
            monitor::finalize(monitor);
        }
    }
}
