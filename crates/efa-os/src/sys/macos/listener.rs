//! Where processes of the same user make first contact.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::{Link, names};
use crate::process::{Owner};

/// Accepts [`Link`]s. If its process is killed, the user's next listener removes its name.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    owner: Owner,
}

impl Listener {
    /// Listens on `name`.
    pub fn construct(name: &str) -> io::Result<Self> {
        let path = names::socket(name)?;
        names::claim(&path)?;
        let socket = UnixListener::bind(&path).inspect_err(|_| names::forget(&path))?;
        let listener = Self { socket, path, owner: Owner::default() };
        listener.socket.set_nonblocking(true)?;
        Ok(listener)
    }

    /// The next waiting link, if any. Those of other users are turned away.
    pub fn accept(&self) -> io::Result<Option<Link>> {
        loop {
            match self.socket.accept().map(|(socket, _)| Link::of_same_user(socket)) {
                Ok(Ok(link)) => return Ok(Some(link)),
                Ok(Err(error)) => tracing::warn!("turned away a local connection: {error}"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.owner.is_this_process() {
            names::forget(&self.path);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
