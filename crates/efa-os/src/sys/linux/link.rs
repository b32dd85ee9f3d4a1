//! A control channel between two processes of the same user.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::Handle;
use crate::ipc::Message;
use crate::sys::unix::{recv_with_handle, send_with_handle};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

/// A non-blocking connection that carries short messages and [`Handle`]s. Each end learns when the
/// other closes or its process dies.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl Link {
    /// Connects to the [`Listener`](super::Listener) on `name`, without waiting for it to accept.
    ///
    /// # Errors
    /// `ConnectionRefused` if nothing listens, `WouldBlock` if the listener's backlog is full, and
    /// `PermissionDenied` if it belongs to another user.
    pub fn construct(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Self::of_same_user(socket)
    }

    pub(super) fn of_same_user(socket: OwnedFd) -> io::Result<Self> {
        let user = peer_credentials(&socket)?.uid;
        if user != rustix::process::geteuid().as_raw() {
            let why = format!("the other end belongs to user {user}");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(Self(socket))
    }

    /// Returns the id of the process at the other end, unless that is outside our PID namespace.
    pub fn process(&self) -> Option<i32> {
        peer_credentials(&self.0).ok().map(|peer| peer.pid).filter(|&pid| pid > 0)
    }

    /// Sends a message, which must not be empty.
    ///
    /// # Errors
    /// `WouldBlock` if too many messages or handles are unread, and `BrokenPipe` if the other end
    /// has closed.
    pub fn send(&self, bytes: &[u8], handle: Option<&Handle>) -> io::Result<()> {
        match send_with_handle(&self.0, bytes, handle, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(()),
            Err(Errno::TOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Takes the next message, truncated to the length of `bytes`.
    pub fn recv(&mut self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::empty())
    }

    /// Reads the next message and leaves it queued. At the descriptor limit a message arrives
    /// without its handle, which [`recv`](Self::recv) would lose for good.
    pub fn peek(&mut self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::PEEK)
    }

    fn read(&self, bytes: &mut [u8], flags: RecvFlags) -> Message {
        match recv_with_handle(&self.0, bytes, flags | RecvFlags::CMSG_CLOEXEC) {
            Ok((len @ 1.., handle)) => Message::Some(len, handle),
            Err(Errno::AGAIN | Errno::INTR) => Message::None,
            // The kernel reports this once, before the queued messages, if the other end closed
            // with some of ours unread.
            Err(Errno::CONNRESET) => self.read(bytes, flags),
            Ok(_) | Err(_) => Message::End,
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether three quarters of the process's descriptors were in use when `link` was created. A new
/// descriptor has the lowest free number.
pub fn is_near_descriptor_limit(link: &Link) -> bool {
    super::max_descriptors().is_some_and(|limit| link.0.as_raw_fd() as u64 >= limit - limit / 4)
}

/// Reads `SO_PEERCRED`. The `pid` is 0 for a process outside our PID namespace, which rustix's type
/// cannot hold.
#[allow(unsafe_code)]
fn peer_credentials(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the socket is open, and `peer` has `len` bytes, of which any value is valid.
    let code = unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    if code == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}
