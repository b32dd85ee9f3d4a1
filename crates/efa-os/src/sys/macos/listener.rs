//! Accepting links from processes of the same user.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::{Link, names};
use crate::process::Owner;

/// If the process is killed, the user's next listener removes the socket file.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    owner: Owner,
}

impl Listener {
    pub fn construct(name: &str) -> io::Result<Self> {
        let path = names::socket(name)?;
        names::write_pid_file(&path)?;
        let socket = UnixListener::bind(&path).inspect_err(|_| names::remove(&path))?;
        let listener = Self { socket, path, owner: Owner::default() };
        listener.socket.set_nonblocking(true)?;
        Ok(listener)
    }

    pub fn accept(&self) -> io::Result<Option<Link>> {
        loop {
            match self.socket.accept().map(|(socket, _)| Link::of_same_user(socket)) {
                Ok(Ok(link)) => return Ok(Some(link)),
                Ok(Err(error)) => tracing::warn!("rejected a local connection: {error}"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.owner.is_this_process() {
            names::remove(&self.path);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
