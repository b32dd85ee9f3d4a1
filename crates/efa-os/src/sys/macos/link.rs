//! A control channel between two processes of the same user.
//!
//! The socket is a stream, so each message is padded to a frame that starts with its length.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{self, RecvFlags, SendFlags};

use super::{Handle, names};
use crate::ipc::Message;
use crate::sys::fallback::other_user;
use crate::sys::unix::{recv_with_handle, send_with_handle};

/// A frame is far below a socket's low-water mark, so it is sent whole or not at all.
type Frame = [u8; 64];

#[derive(Debug)]
pub struct Link {
    socket: UnixStream,
    /// The message that `peek` has read. `MSG_PEEK` cannot deliver a descriptor here.
    held: Option<(Frame, Option<Handle>)>,
}

impl Link {
    pub fn construct(name: &str) -> io::Result<Self> {
        let path = names::socket(name)?;
        Self::of_same_user(UnixStream::connect(&path).map_err(|error| match error.kind() {
            // A full backlog gives the same error as a dead listener.
            ErrorKind::ConnectionRefused if names::is_owner_alive(&path) == Some(true) => {
                ErrorKind::WouldBlock.into()
            }
            ErrorKind::NotFound => ErrorKind::ConnectionRefused.into(),
            _ => error,
        })?)
    }

    pub(super) fn of_same_user(socket: UnixStream) -> io::Result<Self> {
        let mut user = 0;
        // SAFETY: both pointers outlive the call.
        if unsafe { libc::getpeereid(socket.as_raw_fd(), &mut user, &mut 0) } != 0 {
            return Err(io::Error::last_os_error());
        } else if user != rustix::process::geteuid().as_raw() {
            return Err(other_user());
        }
        socket.set_nonblocking(true)?;
        Ok(Self { socket, held: None })
    }

    /// Sends a message of 1 to 63 bytes.
    pub fn send(&self, bytes: &[u8], handle: Option<&Handle>) -> io::Result<()> {
        let mut frame: Frame = [bytes.len() as u8; _];
        frame.get_mut(1..=bytes.len()).ok_or(ErrorKind::InvalidInput)?.copy_from_slice(bytes);
        // The standard library has turned off SIGPIPE for the socket.
        match send_with_handle(&self.socket, &frame, handle, SendFlags::empty()) {
            Ok(_) => Ok(()),
            Err(Errno::MSGSIZE | Errno::NOBUFS) => Err(ErrorKind::WouldBlock.into()),
            Err(Errno::NOTCONN) => Err(ErrorKind::BrokenPipe.into()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn recv(&mut self, bytes: &mut [u8]) -> Message {
        match self.held.take().map_or_else(|| self.read(), Ok) {
            Ok((frame, handle)) => unpack(&frame, handle, bytes),
            Err(message) => message,
        }
    }

    pub fn peek(&mut self, bytes: &mut [u8]) -> Message {
        // Two descriptors are needed: the received one and its duplicate.
        let has_room = || [(); 2].map(|()| self.socket.try_clone()).iter().all(Result::is_ok);
        if self.held.is_none() && !has_room() {
            let mut frame: Frame = [0; _];
            let peeked = net::recv(&self.socket, &mut frame, RecvFlags::PEEK).map(|(len, _)| len);
            return whole(peeked).map_or_else(|other| other, |()| unpack(&frame, None, bytes));
        }
        match self.held.take().map_or_else(|| self.read(), Ok) {
            Ok(message) => {
                let (frame, handle) = self.held.insert(message);
                unpack(frame, handle.as_ref().and_then(|it| it.try_clone().ok()), bytes)
            }
            Err(message) => message,
        }
    }

    fn read(&self) -> Result<(Frame, Option<Handle>), Message> {
        let (mut frame, mut handle): (Frame, _) = ([0; _], None);
        whole(recv_with_handle(&self.socket, &mut frame, RecvFlags::empty()).map(
            |(len, with)| {
                handle = with.inspect(|handle| _ = fcntl_setfd(handle, FdFlags::CLOEXEC));
                len
            },
        ))?;
        Ok((frame, handle))
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Succeeds if a whole frame was read, and otherwise returns what to report.
fn whole(len: Result<usize, Errno>) -> Result<(), Message> {
    match len {
        Ok(len) if len == size_of::<Frame>() => Ok(()),
        // At the descriptor limit the handle is dropped, and the next read gets the frame.
        Err(Errno::AGAIN | Errno::INTR | Errno::MSGSIZE | Errno::MFILE) => Err(Message::None),
        _ => Err(Message::End),
    }
}

fn unpack([len, rest @ ..]: &Frame, handle: Option<Handle>, bytes: &mut [u8]) -> Message {
    let len = usize::from(*len).min(rest.len()).min(bytes.len());
    bytes[..len].copy_from_slice(&rest[..len]);
    Message::Some(len, handle)
}
