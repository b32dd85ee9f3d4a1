//! A control channel between two processes of the same user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::Handle;

pub(super) const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const ONE_HANDLE: usize = rustix::cmsg_space!(ScmRights(1));

pub(super) fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

/// Carries short messages and [`Handle`]s, and tells each end when the other has gone, however it
/// went. It never blocks.
#[derive(Debug)]
pub struct Link(OwnedFd);

/// What [`Link::recv`] found.
#[derive(Debug)]
pub enum Message {
    /// Nothing yet.
    None,
    /// A message of this length, perhaps with a handle.
    Some(usize, Option<Handle>),
    /// The other end has gone, and all its messages have been read.
    End,
}

impl Link {
    /// Connects to the [`Listener`](super::Listener) on `name`, which need not be accepting.
    /// `WouldBlock` means that too many are waiting for it.
    pub fn construct(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Self::of_same_user(socket)
    }

    pub(super) fn of_same_user(socket: OwnedFd) -> io::Result<Self> {
        let user = net::sockopt::socket_peercred(&socket)?.uid;
        if user != rustix::process::geteuid() {
            let why = format!("the other end belongs to user {}", user.as_raw());
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        Ok(Self(socket))
    }

    /// Sends a message, which must not be empty. `WouldBlock` means that too many messages or
    /// handles are unread.
    pub fn send(&self, bytes: &[u8], handle: Option<&Handle>) -> io::Result<()> {
        let handle = handle.map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); ONE_HANDLE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if handle.is_some() {
            control.push(SendAncillaryMessage::ScmRights(handle.as_slice()));
        }
        match net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(()),
            Err(Errno::TOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Takes the next message, cut to the length of `bytes`.
    pub fn recv(&self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::empty())
    }

    /// As [`recv`](Self::recv), but leaves the message. At the descriptor limit a message comes
    /// without its handle, which `recv` would lose for good.
    pub fn peek(&self, bytes: &mut [u8]) -> Message {
        self.read(bytes, RecvFlags::PEEK)
    }

    fn read(&self, bytes: &mut [u8], flags: RecvFlags) -> Message {
        let mut space = [MaybeUninit::uninit(); ONE_HANDLE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        match net::recvmsg(&self.0, &mut [IoSliceMut::new(bytes)], &mut control, flags) {
            Ok(message) if message.bytes > 0 => {
                let handle = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut handles) => handles.next(),
                    _ => None,
                });
                Message::Some(message.bytes, handle)
            }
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
