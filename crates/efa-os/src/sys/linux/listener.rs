//! Accepting links from processes of the same user.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::link::{self, Link};
use crate::process::Owner;

/// Accepts [`Link`]s. The name is in no file system, and vanishes with the listener, even on
/// SIGKILL.
#[derive(Debug)]
pub struct Listener(OwnedFd, Owner);

impl Listener {
    /// Listens on `name`.
    ///
    /// # Errors
    /// The name is in use or too long, or the process has no descriptor left.
    pub fn construct(name: &str) -> io::Result<Self> {
        let socket = link::socket()?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self(socket, Owner::default()))
    }

    /// Returns the next pending link, if any. Links from other users are closed.
    ///
    /// # Errors
    /// The process has no descriptor left. The link then stays pending.
    pub fn accept(&self) -> io::Result<Option<Link>> {
        loop {
            match net::accept_with(&self.0, link::FLAGS).map(Link::of_same_user) {
                Ok(Ok(link)) => return Ok(Some(link)),
                Ok(Err(error)) => tracing::warn!("rejected a local connection: {error}"),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for Listener {
    /// Shuts the socket down, since a forked child's copy would keep queueing connections.
    fn drop(&mut self) {
        if self.1.is_this_process() {
            let _ = net::shutdown(&self.0, net::Shutdown::Both);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
