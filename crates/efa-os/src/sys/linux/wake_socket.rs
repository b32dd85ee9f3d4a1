//! Waking other processes without a descriptor for each: a Unix datagram socket.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use super::{Poller, link};

/// How many wake-ups one call takes, so that a stream of them cannot keep the caller in there.
const BATCH: usize = 64;

/// A socket that any other one can make ready. A wake-up carries no data, so one from another user
/// does no harm.
#[derive(Debug)]
pub struct WakeSocket {
    socket: OwnedFd,
    id: u64,
    /// The sockets that could not be woken yet, for lack of descriptors or memory.
    unsent: Mutex<Vec<u64>>,
}

impl WakeSocket {
    /// Creates a socket with a random id.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn construct() -> io::Result<Self> {
        let (socket, id) = (socket()?, crate::host::random());
        net::bind(&socket, &address(id)?)?;
        Ok(Self { socket, id, unsent: Mutex::default() })
    }

    /// Returns the id by which others wake this socket.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Has `poller` report `key` from a wake-up until [`clear`](Self::clear).
    ///
    /// # Errors
    /// The kernel is out of memory.
    pub fn watch(&self, poller: &Poller, key: u64) -> io::Result<()> {
        poller.watch(&self.socket, key)
    }

    /// Takes the wake-ups that have arrived.
    pub fn clear(&self) {
        (0..BATCH).find(|_| net::recv(&self.socket, &mut [0], RecvFlags::empty()).is_err());
    }

    /// Makes the socket `id` ready.
    ///
    /// # Errors
    /// It has closed, a security policy forbids this, or descriptors or memory have run out.
    pub fn try_wake(&self, id: u64) -> io::Result<()> {
        let to = address(id)?;
        let send = |from: &OwnedFd| net::sendto(from, &[0], SendFlags::NOSIGNAL, &to);
        match send(&self.socket) {
            Err(Errno::AGAIN) => {}
            result => return Ok(result.map(drop)?),
        }
        // Unread datagrams count against their sender, so peers that are stopped can fill this
        // socket's buffer. If a new socket finds no room either, the target is full, and so ready.
        match send(&socket()?) {
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes the socket `id` ready, unless it has closed. If that fails, [`flush`](Self::flush)
    /// tries again.
    pub fn wake(&self, id: u64) {
        if !self.is_woken_or_closed(id) && !self.unsent().contains(&id) {
            self.unsent().push(id);
        }
    }

    /// Repeats the wake-ups that have failed. Returns whether none is left.
    pub fn flush(&self) -> bool {
        let mut unsent = self.unsent();
        unsent.retain(|&id| !self.is_woken_or_closed(id));
        unsent.is_empty()
    }

    fn is_woken_or_closed(&self, id: u64) -> bool {
        self.try_wake(id).err().is_none_or(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    fn unsent(&self) -> MutexGuard<'_, Vec<u64>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for WakeSocket {
    fn drop(&mut self) {
        self.flush();
    }
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, link::FLAGS, None)?)
}

fn address(id: u64) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("efa-rs/wake/{id:x}").as_bytes())?)
}
