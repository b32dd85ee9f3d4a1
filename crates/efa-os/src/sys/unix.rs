//! What Linux and macOS have in common.

#[allow(unsafe_code)]
pub(crate) mod mapping;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// An object to block on: a descriptor that becomes readable.
pub type WaitHandle<'a> = BorrowedFd<'a>;

/// A descriptor that one process sends another, so that both can map the same memory.
pub type Handle = OwnedFd;

const ONE_HANDLE: usize = rustix::cmsg_space!(ScmRights(1));

/// Blocks until one of `handles` is ready, a signal arrives or `timeout` has passed.
pub fn wait_any<'a>(handles: impl IntoIterator<Item = WaitHandle<'a>>, timeout: Duration) {
    let watch = |handle| PollFd::from_borrowed_fd(handle, PollFlags::IN);
    let mut handles: smallvec::SmallVec<[_; 4]> = handles.into_iter().map(watch).collect();
    // macOS takes 31 bits of milliseconds, and refuses more.
    let timeout = Some(timeout).filter(|timeout| timeout.as_millis() < i32::MAX as u128);
    // Waking early is always allowed, so an error needs no handling.
    let _ = event::poll(&mut handles, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref());
}

/// Blocks until `socket` has a datagram, `also` is ready or `timeout` has passed. Only one thread
/// at a time may wait for a socket.
pub fn wait_datagram(socket: &UdpSocket, also: Option<WaitHandle<'_>>, timeout: Duration) {
    wait_any(also.into_iter().chain([socket.as_fd()]), timeout);
}

/// Returns the error for too many open descriptors.
pub fn descriptor_limit() -> io::Error {
    Errno::MFILE.into()
}

/// Returns how many descriptors this process may have open, if there is a limit.
pub fn max_descriptors() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}

/// Whether `error` says that the process has too many open descriptors.
pub fn is_descriptor_limit(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

pub(super) fn send_with_handle(
    socket: impl AsFd,
    bytes: &[u8],
    handle: Option<&Handle>,
    flags: SendFlags,
) -> Result<usize, Errno> {
    let handle = handle.map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); ONE_HANDLE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if handle.is_some() {
        control.push(SendAncillaryMessage::ScmRights(handle.as_slice()));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags)
}

pub(super) fn recv_with_handle(
    socket: impl AsFd,
    bytes: &mut [u8],
    flags: RecvFlags,
) -> Result<(usize, Option<Handle>), Errno> {
    let mut space = [MaybeUninit::uninit(); ONE_HANDLE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let handle = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut handles) => handles.next(),
        _ => None,
    });
    Ok((message.bytes, handle))
}
