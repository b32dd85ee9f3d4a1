//! A queue pair as an initiator sees it, in whichever process it is.
//!
//! The owner listens on a name made from its address. That claims the number, and lets an
//! initiator learn the owner's process id and open its memory through `/proc`, without its help.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use efa_os::ipc::{Link, Shared};

use crate::node::Node;
use crate::shared::{Inbox, Phase, Tables};

/// What a queue pair's listener and inbox are called.
pub fn name(world: &str, node: Node, qpn: u16) -> String {
    format!("efa-emu:{}:{:x}:{qpn}:{world}", rustix::process::geteuid().as_raw(), node.0)
}

pub struct Peer {
    pub pid: u32,
    pub inbox: Shared<Inbox>,
    pub tables: Shared<Tables>,
}

impl Peer {
    /// `None` if there is no queue pair called `name`.
    pub fn construct(name: &str) -> io::Result<Option<Self>> {
        use ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
        match Self::reach(name) {
            Err(error) if matches!(error.kind(), ConnectionRefused | NotFound | WouldBlock) => {
                Ok(None)
            }
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            reached => reached,
        }
    }

    fn reach(name: &str) -> io::Result<Option<Self>> {
        let hidden = || io::Error::other("its process is outside this PID namespace");
        let pid = Link::construct(name)?.process().ok_or_else(hidden)? as u32;
        let Some(inbox) = memfd(pid, name)? else { return Ok(None) };
        let inbox = Shared::<Inbox>::map(&inbox.into())?;
        if !inbox.is(Phase::Receiving) {
            return Ok(None);
        }
        let tables = reopen(&descriptor(pid, inbox.tables_fd.load(Relaxed)))?;
        Ok(Some(Self { pid, inbox, tables: Shared::map(&tables.into())? }))
    }

    pub fn is_gone(&self) -> bool {
        self.inbox.is(Phase::Closed) || !self.tables.is_alive()
    }

    /// Raises an event if the receive side's completion queue is armed. The caller holds the
    /// inbox's lock, which keeps the queue pair and so the channel's descriptor open.
    pub fn notify(&self) {
        if let Some(token) = self.tables.disarm(self.inbox.cq.load(Relaxed) as usize) {
            let channel = reopen(&descriptor(self.pid, self.inbox.channel_fd.load(Relaxed)));
            if let Err(error) = channel.and_then(|mut pipe| pipe.write_all(&token.to_ne_bytes()))
                && !self.is_gone()
            {
                report!("cannot wake process {}: {error}", self.pid);
            }
        }
    }
}

fn descriptor(pid: u32, fd: i32) -> PathBuf {
    format!("/proc/{pid}/fd/{fd}").into()
}

/// Being a reader too, a writer to a pipe gets no SIGPIPE.
fn reopen(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn memfd(pid: u32, name: &str) -> io::Result<Option<File>> {
    let wanted = format!("/memfd:{name} (deleted)");
    let is_wanted = |path: &Path| fs::read_link(path).is_ok_and(|to| to.as_os_str() == &*wanted);
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let path = entry?.path();
        if is_wanted(&path) {
            // The number may have gone to another file in between.
            let file = reopen(&path)?;
            let ours = descriptor(std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&file));
            return Ok(is_wanted(&ours).then_some(file));
        }
    }
    Ok(None)
}
