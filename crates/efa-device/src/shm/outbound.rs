//! The way to one peer.

use std::io::ErrorKind;
use std::sync::Once;
use std::time::Duration;

use efa_os::ipc::{Link, Shared};
use efa_os::process::PidFd;

use super::doorbell::Doorbell;
use super::note::{self, Hello, Note};
use super::peer_memory::PeerMemory;
use super::ring::{BULK, BULK_QUIET, Ring};
use super::ring_writer::RingWriter;
use crate::{Addr, Error};

/// A reader that leaves its ring full for this long has stopped polling. One that is only slower
/// than its writer must hold that back, or their packets would leave the cache.
const STALL: Duration = Duration::from_micros(500);

/// Whether this process can read and write the peer's regions by itself.
#[derive(Debug)]
enum DirectAccess {
    Untried,
    Possible(Box<PeerMemory>),
    Forbidden,
}

/// A ring that this queue pair writes.
///
/// It lasts as long as both queue pairs do, so the end of its link means that one of them is gone.
#[derive(Debug)]
pub(super) struct Outbound {
    pub(super) ring: Shared<Ring>,
    pub(super) writer: RingWriter,
    pub(super) link: Link,
    pub(super) pulse: PidFd,
    pub(super) to: Addr,
    /// It is on the queue pair's list of rings that have refused a packet.
    pub(super) is_blocked: bool,
    doorbell: Option<(Shared<Doorbell>, u8)>,
    written_at_last_look: u32,
    /// The reader's count of consumed packets when the ring was last found full, and since when that has been so.
    full_since: Option<(u32, Duration)>,
    /// A packet was refused that the overflow area takes once [`STALL`] has passed.
    awaits_stall: bool,
    direct: DirectAccess,
}

impl Outbound {
    /// Hands the peer a new ring. Packets may follow at once, whether or not the peer is polling.
    pub(super) fn construct(hello: &Hello, to: &Addr) -> Result<Self, Error> {
        let unreachable = |why| Error::Unreachable { addr: *to, why };
        let explain = |error: std::io::Error| match error.kind() {
            ErrorKind::WouldBlock => Error::Busy,
            ErrorKind::PermissionDenied => unreachable("it belongs to another user"),
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                unreachable(
                    "no endpoint on this host has that address: it has closed or exited, or has another version of efa-rs",
                )
            }
            _ => Error::os("connect to a local peer")(error),
        };
        let link = Link::construct(&note::listener_name(to)).map_err(explain)?;
        if hello.has_network && efa_os::ipc::is_near_descriptor_limit(&link) {
            return Err(Error::os("spare the descriptors for a local peer")(
                efa_os::process::descriptor_limit(),
            ));
        }
        let pulse = PidFd::construct(&link).map_err(explain)?;
        let (ring, handle) = Shared::construct("efa-ring").map_err(Error::os("make a ring"))?;
        let writer = RingWriter::construct(&ring);
        note::send_hello(&link, hello, &handle).map_err(explain)?;
        let (is_blocked, doorbell) = (false, None);
        Ok(Self {
            ring,
            writer,
            link,
            pulse,
            to: *to,
            is_blocked,
            doorbell,
            written_at_last_look: 0,
            full_since: None,
            awaits_stall: false,
            direct: DirectAccess::Untried,
        })
    }

    /// The ring has no room. Returns whether its reader has stopped polling.
    pub(super) fn is_stalled(&mut self) -> bool {
        let (consumed, now) = (self.writer.consumed(), efa_os::host::now());
        self.full_since.take_if(|(then, _)| *then != consumed);
        self.awaits_stall = now < self.full_since.get_or_insert((consumed, now)).1 + STALL;
        !self.awaits_stall
    }

    /// Whether a refused packet will be taken if the writer only tries again.
    pub(super) fn must_retry(&mut self) -> bool {
        self.awaits_stall && {
            self.is_stalled();
            true
        }
    }

    /// The peer's regions, unless it has closed or the kernel forbids the access.
    pub(super) fn peer_memory(&mut self) -> Option<&mut PeerMemory> {
        if let DirectAccess::Untried = self.direct {
            self.direct = match PeerMemory::construct(&self.link, &note::listener_name(&self.to)) {
                Ok(memory) => DirectAccess::Possible(Box::new(memory)),
                Err(error) if efa_os::process::is_descriptor_limit(&error) => DirectAccess::Untried,
                Err(error) => {
                    static g_warned: Once = Once::new();
                    if efa_os::process::HAS_PEER_MEMORY && error.kind() != ErrorKind::NotFound {
                        g_warned.call_once(|| tracing::warn!("reads and writes to a peer on this host need the adapter, or a peer that polls: {error}"));
                    }
                    DirectAccess::Forbidden
                }
            };
        }
        match &mut self.direct {
            DirectAccess::Possible(memory) if !self.writer.is_closed(&self.ring) => Some(memory),
            _ => None,
        }
    }

    /// Makes a reader that is not watching look at the ring.
    #[cold]
    pub(super) fn notify(&mut self) {
        if self.doorbell.is_none() {
            self.read_notes();
        }
        if self.doorbell.as_ref().is_none_or(|(doorbell, button)| doorbell.press(*button)) {
            note::send_wake(&self.link);
        }
    }

    /// Takes what the reader has sent. `false` if it has gone.
    pub(super) fn read_notes(&mut self) -> bool {
        while let Some(note) = note::recv(&mut self.link) {
            match note {
                Note::Doorbell { button, doorbell } => {
                    self.doorbell = Shared::map(&doorbell).ok().map(|doorbell| (doorbell, button));
                }
                Note::Wake => {}
                Note::Hello { .. } | Note::HelloWithoutRing | Note::Bye | Note::End => {
                    return false;
                }
            }
        }
        true
    }

    /// Gives back what a grown ring took, if nothing was sent since the last call.
    pub(super) fn shrink_if_idle(&mut self) -> bool {
        let written = self.writer.written();
        let idle = std::mem::replace(&mut self.written_at_last_look, written) == written;
        let shrunk = idle && self.writer.shrink(&self.ring);
        if shrunk && let Err(error) = self.ring.discard(BULK_QUIET..BULK) {
            tracing::debug!("an idle ring keeps its pages: {error}");
        }
        shrunk
    }
}
