//! Who is at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Its `pid` is 0 for a process outside our PID namespace, which rustix's type cannot hold.
pub(super) fn of_peer(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the socket is open, and `peer` has `len` bytes, of which any value is valid.
    let code = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if code == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}
