//! A control channel between two processes of the same user.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::{Handle, credentials};
use crate::ipc::{Message};
use crate::sys::unix::{recv_with_handle, send_with_handle};

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

/// Carries short messages and [`Handle`]s, and tells each end when the other has gone, however it
/// went. It never blocks.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl Link {
    /// Connects to the [`Listener`](super::Listener) on `name`, which need not be accepting.
    /// `WouldBlock` means that too many are waiting for it.
    pub fn construct(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Self::of_same_user(socket)
    }

    pub(super) fn of_same_user(socket: OwnedFd) -> io::Result<Self> {
        let user = credentials::of_peer(&socket)?.uid;
        if user != rustix::process::geteuid().as_raw() {
            let why = format!("the other end belongs to user {user}");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(Self(socket))
    }

    /// The id of the process at the other end, unless that is outside our PID namespace.
    pub fn process(&self) -> Option<i32> {
        credentials::of_peer(&self.0).ok().map(|peer| peer.pid).filter(|&pid| pid > 0)
    }

    /// Sends a message, which must not be empty. `WouldBlock` means that too many messages or
    /// handles are unread.
    pub fn send(&self, bytes: &[u8], handle: Option<&Handle>) -> io::Result<()> {
        match send_with_handle(&self.0, bytes, handle, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(()),
            Err(Errno::TOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Takes the next message, cut to the length of `bytes`.
    pub fn recv(&mut self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::empty())
    }

    /// As [`recv`](Self::recv), but leaves the message. At the descriptor limit a message comes
    /// without its handle, which `recv` would lose for good.
    pub fn peek(&mut self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::PEEK)
    }

    fn read(&self, bytes: &mut [u8], flags: RecvFlags) -> Message {
        match recv_with_handle(&self.0, bytes, flags | RecvFlags::CMSG_CLOEXEC) {
            Ok((len @ 1.., handle)) => Message::Some(len, handle),
            Err(Errno::AGAIN | Errno::INTR) => Message::None,
            // Reported once, ahead of the messages, if the other end left some of ours unread.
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

/// Whether three quarters of the process's descriptors were in use when `link` was made. A new
/// descriptor has the lowest free number.
pub fn is_near_descriptor_limit(link: &Link) -> bool {
    super::max_descriptors().is_some_and(|limit| link.0.as_raw_fd() as u64 >= limit - limit / 4)
}
