//! The reading end of another process's [`ExitPipe`](super::ExitPipe).

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use rustix::fs::{self, Mode, OFlags};

use super::{Link, Poller, exit_pipe};
use crate::process::ExitPipeId;

/// Becomes ready when a process exits, calls `exec`, or drops its last
/// [`ExitPipe`](super::ExitPipe). This process has one, and so one descriptor, for each such peer.
#[derive(Debug)]
pub struct ExitWatch {
    reader: OwnedFd,
    pid: i32,
    id: ExitPipeId,
}

impl ExitWatch {
    /// Returns the watch on the pipe `id` of the process at the other end of `link`.
    ///
    /// # Errors
    /// That process has no such pipe, `/proc` does not show it, or no descriptor is left.
    pub fn construct(link: &Link, id: ExitPipeId) -> io::Result<Arc<Self>> {
        let pid = link.process().ok_or(ErrorKind::NotFound)?;
        let mut ends = exit_pipe::lock();
        let watches = ends.watches();
        let is_wanted = |watch: &Arc<Self>| (watch.pid, watch.id) == (pid, id);
        if let Some(watch) = watches.iter().filter_map(Weak::upgrade).find(is_wanted) {
            return Ok(watch);
        }
        let watch = Arc::new(Self { reader: reader_of(pid, id)?, pid, id });
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        Ok(watch)
    }

    /// Has `poller` report `key` once the pipe has closed.
    ///
    /// # Errors
    /// The kernel is out of memory, or too many nested pollers watch the pipe.
    pub fn watch(&self, poller: &Poller, key: u64) -> io::Result<()> {
        poller.watch(&self.reader, key)
    }

    /// Removes the pipe from `poller`.
    pub fn unwatch(&self, poller: &Poller) {
        poller.unwatch(&self.reader);
    }
}

/// Opens the pipe through `/proc`. A descriptor sent over the link would count against the user's
/// limit on descriptors in flight, until the peer polls.
fn reader_of(pid: i32, ExitPipeId { number, inode }: ExitPipeId) -> io::Result<OwnedFd> {
    let path = format!("/proc/{pid}/fd/{number}");
    if std::fs::read_link(&path)? != Path::new(&format!("pipe:[{inode}]")) {
        return Err(ErrorKind::NotFound.into());
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    let reader = fs::open(path, flags, Mode::empty())?;
    // The peer may have reused the number in between.
    if fs::fstat(&reader)?.st_ino == inode { Ok(reader) } else { Err(ErrorKind::NotFound.into()) }
}
