//! The socket between a process and the device.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, recvmsg, sendmsg, sockopt,
};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, ensure};

const MAX_LEN: usize = 1024;
/// How long to wait while the user's other processes have more descriptors in flight than `ulimit -n`
/// allows. A real driver passes none, so a verb must not fail for that.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_secs(30);
const FDS_LEN: usize = rustix::cmsg_space!(ScmRights(4));

/// Returns where this user's device for `world` listens. The name ends with its process.
pub fn address(world: &str) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("efa-emu:{}:{world}", geteuid().as_raw()).as_bytes())
}

/// A connected `SOCK_SEQPACKET` socket, whose messages are JSON with descriptors.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    /// Fails with `EACCES` if another user is at the other end: anyone can take the address.
    pub fn construct(socket: OwnedFd) -> Result<Self> {
        ensure(sockopt::socket_peercred(&socket)?.uid == geteuid(), Errno::ACCESS)?;
        Ok(Self(socket))
    }

    /// Sends one message.
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let bytes = serde_json::to_vec(message).map_err(|_| Errno::PROTO)?;
        let mut space = [MaybeUninit::uninit(); FDS_LEN];
        let mut control = SendAncillaryBuffer::new(&mut space);
        ensure(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)), Errno::PROTO)?;
        let parts = [IoSlice::new(&bytes)];
        let deadline = Instant::now() + IN_FLIGHT_TIMEOUT;
        loop {
            match retry_on_intr(|| sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL)) {
                Err(Errno::TOOMANYREFS) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                result => return result.map(drop),
            }
        }
    }

    /// Waits for one message. `ECONNRESET` means that the other end is closed, and `EMFILE` that
    /// this process had no room for the descriptors.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let (mut bytes, mut space) = ([0; MAX_LEN], [MaybeUninit::uninit(); FDS_LEN]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let received =
            retry_on_intr(|| recvmsg(&self.0, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC))?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        ensure(received.bytes > 0, Errno::CONNRESET)?;
        ensure(!received.flags.contains(ReturnFlags::CTRUNC), Errno::MFILE)?;
        Ok((serde_json::from_slice(&bytes[..received.bytes]).map_err(|_| Errno::PROTO)?, fds))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
