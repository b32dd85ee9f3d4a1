//! The way to one peer.

use std::io::ErrorKind;

use super::doorbell::Doorbell;
use super::note::{self, Note};
use super::ring::{BULK, BULK_QUIET, Ring};
use super::ring_writer::RingWriter;
use crate::os::{Link, Pulse, Shared};
use crate::{Addr, Error};

/// A ring that this queue pair writes.
///
/// It lasts as long as both queue pairs do, so the end of its link means that one of them is gone.
#[derive(Debug)]
pub(super) struct Outbound {
    pub(super) ring: Shared<Ring>,
    pub(super) writer: RingWriter,
    pub(super) link: Link,
    pub(super) pulse: Pulse,
    pub(super) to: Addr,
    /// It is on the queue pair's list of rings that have refused a packet.
    pub(super) is_blocked: bool,
    doorbell: Option<(Shared<Doorbell>, u8)>,
    written_at_last_look: u32,
}

impl Outbound {
    /// Hands the peer a new ring. Packets may follow at once, whether or not the peer is polling.
    pub(super) fn construct(from: &Addr, to: &Addr, may_sleep: bool) -> Result<Self, Error> {
        let unreachable = |why| Error::Unreachable { addr: *to, why };
        let explain = |error: std::io::Error| match error.kind() {
            ErrorKind::WouldBlock => Error::Busy,
            ErrorKind::PermissionDenied => unreachable("it belongs to another user"),
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                unreachable("no endpoint on this host has that address: it has closed or exited")
            }
            _ => Error::os("connect to a local peer")(error),
        };
        let link = Link::construct(&note::listener_name(to)).map_err(explain)?;
        let pulse = Pulse::construct(&link).map_err(explain)?;
        let (ring, handle) = Shared::construct("efa-ring").map_err(Error::os("make a ring"))?;
        let writer = RingWriter::construct(&ring);
        note::send_hello(&link, from, may_sleep, &handle).map_err(explain)?;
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
        })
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
