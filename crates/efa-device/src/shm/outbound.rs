//! The sending side of the connection to one peer: a ring, and a channel for signals.

use std::io::{self, ErrorKind};
use std::sync::Once;
use std::time::Duration;

use efa_os::ipc::{Link, Shared, is_near_descriptor_limit};
use efa_os::process::{HAS_PEER_MEMORY, PidFd, Process, descriptor_limit, is_descriptor_limit};

use super::channel::Channel;
use super::control::{self, Contact, Control, Hello};
use super::peer_memory::PeerMemory;
use super::ring::{BULK, BULK_SMALL, Ring};
use super::ring_writer::{RingState, RingWriter};
use crate::{Addr, Error};

/// A reader that leaves its ring full for this long has stopped polling. One that is merely slower
/// than its writer must apply back-pressure, or their packets would fall out of the cache.
const STALL: Duration = Duration::from_micros(500);

/// Whether this process can read and write the peer's regions directly.
#[derive(Debug)]
enum DirectAccess {
    Untried,
    Possible(Box<PeerMemory>),
    Forbidden,
}

/// A ring that this queue pair writes.
///
/// The ring lasts as long as both queue pairs, so its end means that one of them is gone.
#[derive(Debug)]
pub(super) struct Outbound {
    pub(super) ring: Shared<Ring>,
    pub(super) writer: RingWriter,
    pub(super) channel: Channel,
    /// Shows the peer's exit until its exit pipe is watched.
    pub(super) pid_fd: Option<PidFd>,
    /// The peer's process, or why this one cannot look into it.
    pub(super) process: io::Result<Process>,
    pub(super) to: Addr,
    /// Whether the ring is on the queue pair's `blocked` list.
    pub(super) is_blocked: bool,
    /// The ring's bit in the reader's doorbell.
    bit: u8,
    /// The reader's last sleep that this writer has ended.
    ended_sleep: Option<u64>,
    written_at_last_check: u32,
    /// The reader's `consumed` count when the ring was last found full, and when it reached that.
    full_since: Option<(u32, Duration)>,
    /// A send found the ring full, and the overflow area will accept it after [`STALL`].
    awaits_stall: bool,
    direct: DirectAccess,
}

impl Outbound {
    /// Connects, and gives the peer a new ring. Packets may follow before the peer polls.
    pub(super) fn construct(hello: &Hello, to: &Addr) -> Result<Self, Error> {
        let unreachable = |why| Error::Unreachable { addr: *to, why };
        let explain = |error: io::Error| match error.kind() {
            ErrorKind::WouldBlock => Error::Busy,
            ErrorKind::PermissionDenied => unreachable("it belongs to another user"),
            ErrorKind::ConnectionRefused if control::has_other_version(to) => {
                static g_warned: Once = Once::new();
                let why = "it has a version of efa-rs with another layout of shared memory: use \
                           the same version in all processes of a host";
                if hello.has_network {
                    g_warned.call_once(|| tracing::warn!("{to} is reached more slowly: {why}"));
                }
                unreachable(why)
            }
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                unreachable("no endpoint on this host has that address: it has closed or exited")
            }
            _ => Error::os("connect to a local peer")(error),
        };
        let link = Link::construct(&control::listener_name(to)).map_err(explain)?;
        if hello.has_network && is_near_descriptor_limit(&link) {
            return Err(Error::os("spare the descriptors for a local peer")(descriptor_limit()));
        }
        let pid_fd = Some(PidFd::construct(&link).map_err(explain)?);
        let (ring, handle) = Shared::construct("efa-ring").map_err(Error::os("make a ring"))?;
        let writer = RingWriter::construct(&ring);
        control::send_hello(&link, hello, &handle).map_err(explain)?;
        Ok(Self {
            ring,
            writer,
            process: Process::of(&link),
            channel: Channel::construct(link),
            pid_fd,
            to: *to,
            is_blocked: false,
            bit: 0,
            ended_sleep: None,
            written_at_last_check: 0,
            full_since: None,
            awaits_stall: false,
            direct: DirectAccess::Untried,
        })
    }

    /// Called when the ring is full. Returns whether its reader has stopped polling.
    pub(super) fn is_stalled(&mut self) -> bool {
        let (consumed, now) = (self.writer.consumed(), efa_os::host::now());
        self.full_since.take_if(|(then, _)| *then != consumed);
        self.awaits_stall = now < self.full_since.get_or_insert((consumed, now)).1 + STALL;
        !self.awaits_stall
    }

    /// Whether a send that found the ring full will succeed on a retry, with no wake-up.
    pub(super) fn must_retry(&mut self) -> bool {
        self.awaits_stall && {
            self.is_stalled();
            true
        }
    }

    /// Returns the peer's regions, unless it has closed or the kernel forbids the access.
    #[inline(always)]
    pub(super) fn peer_memory(&mut self) -> Option<(&mut PeerMemory, RingState<'_>)> {
        if let DirectAccess::Untried = self.direct {
            self.try_direct_access();
        }
        match &mut self.direct {
            DirectAccess::Possible(memory) if !self.writer.is_closed(&self.ring) => {
                Some((memory, self.writer.state(&self.ring)))
            }
            _ => None,
        }
    }

    pub(super) fn drop_closed_mappings(&mut self) {
        if let DirectAccess::Possible(memory) = &mut self.direct {
            memory.sweep();
        }
    }

    #[cold]
    fn try_direct_access(&mut self) {
        let memory = match &self.process {
            Ok(process) => PeerMemory::construct(*process, &control::listener_name(&self.to)),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        };
        self.direct = match memory {
            Ok(memory) => DirectAccess::Possible(Box::new(memory)),
            Err(error) if is_descriptor_limit(&error) => DirectAccess::Untried,
            Err(error) => {
                static g_warned: Once = Once::new();
                let what = "RMA to a local peer needs the adapter, or a peer that polls";
                if HAS_PEER_MEMORY && error.kind() != ErrorKind::NotFound {
                    g_warned.call_once(|| tracing::warn!("{what}: {error}"));
                }
                DirectAccess::Forbidden
            }
        };
    }

    /// Tells a reader that is not polling the ring that it has a packet.
    #[cold]
    pub(super) fn notify(&mut self) {
        if self.channel.doorbell.is_none() {
            self.look_for_doorbell();
        }
        let Some(doorbell) = &self.channel.doorbell else { return self.channel.wake() };
        if let Some(sleep) = doorbell.ring(self.bit)
            && self.ended_sleep.replace(sleep) != Some(sleep)
        {
            self.channel.wake();
        }
    }

    /// Maps the doorbell if the reader's messages lead to it. An offer to unlink stays queued.
    fn look_for_doorbell(&mut self) {
        while let Some(message) = self.channel.link.as_mut().and_then(control::peek) {
            match message {
                Control::Unlink { bit, contact } => return self.map_doorbell(bit, contact),
                Control::Doorbell { .. } | Control::Wake => _ = self.next_control(),
                _ => return,
            }
        }
    }

    fn map_doorbell(&mut self, bit: u8, contact: Contact) {
        if let (None, Ok(process)) = (&self.channel.doorbell, &self.process) {
            (self.channel.doorbell, self.bit) =
                (contact.map_doorbell(*process, &self.to).ok(), bit);
        }
    }

    /// Takes the reader's next control message, and maps the doorbell if the message leads to it.
    pub(super) fn next_control(&mut self) -> Option<Control> {
        let message = control::recv(self.channel.link.as_mut()?)?;
        match &message {
            Control::Unlink { bit, contact } => self.map_doorbell(*bit, *contact),
            Control::Doorbell { bit, doorbell } if self.channel.doorbell.is_none() => {
                (self.channel.doorbell, self.bit) = (Shared::map(doorbell).ok(), *bit);
            }
            _ => {}
        }
        Some(message)
    }

    /// Frees the extra pages of a grown ring, if nothing was sent since the last call.
    pub(super) fn shrink_if_idle(&mut self) -> bool {
        let written = self.writer.written();
        let idle = std::mem::replace(&mut self.written_at_last_check, written) == written;
        let shrunk = idle && self.writer.shrink(&self.ring);
        if shrunk && let Err(error) = self.ring.discard(BULK_SMALL..BULK) {
            tracing::debug!("an idle ring keeps its pages: {error}");
        }
        shrunk
    }
}
