//! Detecting the exit of the process at the other end of a [`Link`], which is a Unix socket.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};

use super::{Link, Poller};

/// A pidfd, which becomes readable when the peer exits. The link itself stays open for as long as a
/// forked child of the peer holds it.
///
/// The pidfd never fires before Linux 5.3, for a process in another PID namespace, or if no
/// descriptor was left for it.
#[derive(Debug)]
pub struct PidFd(Option<OwnedFd>);

impl PidFd {
    /// Opens a pidfd for the process at the other end of `link`.
    ///
    /// # Errors
    /// `ConnectionRefused` if that process has exited already.
    pub fn construct(link: &Link) -> io::Result<Self> {
        let pid = link.process().and_then(Pid::from_raw).filter(|pid| *pid != getpid());
        match pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(Errno::SRCH)) => Err(io::ErrorKind::ConnectionRefused.into()),
            opened => Ok(Self(opened.and_then(Result::ok))),
        }
    }

    /// Has `poller` report `key` once the process exits.
    pub fn watch(&self, poller: &Poller, key: u64) {
        self.0.iter().for_each(|process| _ = poller.watch(process, key));
    }

    /// Removes the pidfd from `poller`.
    pub fn unwatch(&self, poller: &Poller) {
        self.0.iter().for_each(|process| poller.unwatch(process));
    }
}
