//! The end of the process at the other end of a link.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};

use super::{Link, Poller};

/// Is ready once that process has ended, which its link does not show while a forked child has it.
///
/// It is never ready before Linux 5.3, for a process in another PID namespace, or if there was no
/// descriptor to spare.
#[derive(Debug)]
pub struct PidFd(Option<OwnedFd>);

impl PidFd {
    /// `ConnectionRefused` if the process has ended already.
    pub fn construct(link: &Link) -> io::Result<Self> {
        let pid = link.process().and_then(Pid::from_raw).filter(|pid| *pid != getpid());
        match pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(Errno::SRCH)) => Err(io::ErrorKind::ConnectionRefused.into()),
            opened => Ok(Self(opened.and_then(Result::ok))),
        }
    }

    pub fn watch(&self, poller: &Poller, key: u64) {
        self.0.iter().for_each(|process| _ = poller.watch(process, key));
    }

    pub fn unwatch(&self, poller: &Poller) {
        self.0.iter().for_each(|process| poller.unwatch(process));
    }
}
