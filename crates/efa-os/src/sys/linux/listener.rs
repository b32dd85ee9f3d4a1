//! Where processes of the same user make first contact.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::link::{self, Link};
use crate::process::{Owner};

/// Accepts [`Link`]s. Its name is in no file system, and is gone when it is, even after SIGKILL.
#[derive(Debug)]
pub struct Listener(OwnedFd, Owner);

impl Listener {
    /// Listens on `name`.
    pub fn construct(name: &str) -> io::Result<Self> {
        let socket = link::socket()?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self(socket, Owner::default()))
    }

    /// The next waiting link, if any. Those of other users are turned away.
    pub fn accept(&self) -> io::Result<Option<Link>> {
        loop {
            match net::accept_with(&self.0, link::FLAGS).map(Link::of_same_user) {
                Ok(Ok(link)) => return Ok(Some(link)),
                Ok(Err(error)) => tracing::warn!("turned away a local connection: {error}"),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Drop for Listener {
    /// A forked child's copy would go on taking links that nobody accepts.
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
