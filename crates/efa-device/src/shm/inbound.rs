//! The way from one peer.

use std::sync::atomic::Ordering::SeqCst;

use efa_os::ipc::{Handle, Link, Shared};

use super::note;
use super::ring::{BULK, CELLS, LENGTH_PREFIX, OVERFLOW, Ring};
use super::ring_reader::{Corrupt, RingReader};
use super::sync::fence;
use crate::{Addr, Origin, Reader, Sink};

/// How many bytes one poll takes from a ring, so that a stream cannot keep the caller in there.
const BATCH_BYTES: usize = 64 * 1024;
/// What a small packet counts as. It makes a batch of them 64.
const PACKET_COST: usize = 1024;

/// A ring that this queue pair reads.
#[derive(Debug)]
pub(super) struct Inbound {
    ring: Shared<Ring>,
    reader: RingReader,
    peer_hint: u32,
    pub(super) from: Addr,
    pub(super) link: Link,
    /// It is on the queue pair's list of rings that each poll looks at.
    pub(super) is_watched: bool,
    pub(super) has_said_bye: bool,
    has_doorbell: bool,
    read_at_last_look: u32,
}

impl Inbound {
    pub(super) fn construct(
        link: Link,
        from: Addr,
        ring: Shared<Ring>,
        reader: RingReader,
    ) -> Self {
        let (is_watched, has_said_bye, has_doorbell) = (false, false, false);
        Self {
            ring,
            reader,
            peer_hint: 0,
            from,
            link,
            is_watched,
            has_said_bye,
            has_doorbell,
            read_at_last_look: 0,
        }
    }

    #[inline(always)]
    pub(super) fn has_packet(&self) -> bool {
        self.reader.peek(&self.ring).is_some()
    }

    /// Reports a batch of packets.
    #[inline(always)]
    pub(super) fn poll(&mut self, sink: &mut impl Sink) -> Result<(), Corrupt> {
        let ring = &*self.ring;
        let mut spent = 0;
        while spent < BATCH_BYTES
            && let Some(stamp) = self.reader.peek(ring)
        {
            spent += PACKET_COST + usize::from(stamp.len);
            let Addr { ref gid, qpn, connid, .. } = self.from;
            let from = Origin { gid, qpn, connid: Some(connid), peer_hint: &mut self.peer_hint };
            if self.reader.pop(
                ring,
                stamp,
                #[inline(always)]
                |packet| sink.received(from, packet),
            )? {
                note::send_wake(&self.link);
            }
        }
        Ok(())
    }

    /// Reports a batch of packets from the overflow area, after [`poll`](Self::poll) has failed.
    #[cold]
    #[inline(never)]
    pub(super) fn poll_overflow(&mut self, sink: &mut impl Sink) -> Result<(), Corrupt> {
        for _ in 0..BATCH_BYTES / PACKET_COST {
            if self.take_next(sink)? {
                break;
            }
        }
        Ok(())
    }

    /// Reports the next packet, wherever it is. Returns whether that has finished a cell.
    #[inline(never)]
    fn take_next(&mut self, sink: &mut impl Sink) -> Result<bool, Corrupt> {
        let (ring, stamp) = (&self.ring, self.reader.peek(&self.ring).ok_or(Corrupt)?);
        let mut take = |packet: Reader<'_>| {
            sink.received(Origin::named(&self.from, &mut self.peer_hint), packet)
        };
        let must_wake = match self.reader.pop(ring, stamp, &mut take) {
            Ok(must_wake) => must_wake,
            Err(Corrupt) => {
                let Some(used) = self.reader.pop_overflow(ring, stamp, take)? else {
                    return Ok(false);
                };
                if let Err(error) = ring.discard(BULK + used.start..BULK + used.end) {
                    tracing::debug!("a ring keeps the pages of its overflow area: {error}");
                }
                self.reader.leave_cell(ring, true)
            }
        };
        if must_wake {
            note::send_wake(&self.link);
        }
        Ok(true)
    }

    /// Reports all that a writer left behind, up to the cell with the number `end` if that is known.
    pub(super) fn drain(&mut self, end: Option<u32>, sink: &mut impl Sink) {
        for _ in 0..CELLS as usize + OVERFLOW / LENGTH_PREFIX {
            if end == Some(self.reader.read()) || self.take_next(sink).is_err() {
                break;
            }
        }
    }

    pub(super) fn mark_closed(&self) {
        self.reader.mark_closed(&self.ring);
        note::send_bye(&self.link);
    }

    pub(super) fn set_watching(&self, watching: bool) {
        self.reader.set_watching(&self.ring, watching);
    }

    /// Leaves the ring to the doorbell, unless a packet is in it.
    pub(super) fn unwatch_if_empty(&self) -> bool {
        self.set_watching(false);
        fence(SeqCst);
        let empty = !self.has_packet();
        self.set_watching(!empty);
        empty
    }

    /// Sends the writer the doorbell, once. `false` if it does not have it.
    pub(super) fn offer_doorbell(&mut self, button: u8, doorbell: &Handle) -> bool {
        self.has_doorbell =
            self.has_doorbell || note::send_doorbell(&self.link, button, doorbell).is_ok();
        self.has_doorbell
    }

    /// Whether nothing has come since the last call.
    pub(super) fn was_idle(&mut self) -> bool {
        std::mem::replace(&mut self.read_at_last_look, self.reader.read()) == self.reader.read()
    }
}
