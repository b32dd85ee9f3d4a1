//! The receiving side of the connection from one peer. The connection is a ring of
//! *cells*, with a *bulk* area for long packets and an *overflow* area, and a channel for
//! signals.

use std::sync::atomic::Ordering::SeqCst;

use efa_os::ipc::{Handle, Link, Shared};

use super::channel::Channel;
use super::control;
use super::ring::{BULK, CELLS, LENGTH_PREFIX, OVERFLOW, Ring};
use super::ring_reader::{Corrupt, RingReader};
use super::sync::fence;
use crate::{Addr, Origin, Reader, Sink};

/// How many bytes one poll takes from a ring, so that a stream cannot keep the caller in there.
const BATCH_BYTES: usize = 64 * 1024;
/// The bytes charged for each packet besides its length, which limits a batch to 64 packets.
const PACKET_COST: usize = 1024;

/// A ring that this queue pair reads.
#[derive(Debug)]
pub(super) struct Inbound {
    pub(super) ring: Shared<Ring>,
    reader: RingReader,
    /// A value that the layer above keeps here, to find its state for this peer without a lookup.
    peer_hint: u32,
    pub(super) from: Addr,
    pub(super) channel: Box<Channel>,
    /// Whether the ring is in the queue pair's polled set.
    pub(super) is_polled: bool,
    has_doorbell: bool,
    read_at_last_check: u32,
}

impl Inbound {
    pub(super) fn construct(
        link: Link,
        from: Addr,
        ring: Shared<Ring>,
        reader: RingReader,
    ) -> Self {
        let (is_polled, has_doorbell) = (false, false);
        Self {
            ring,
            reader,
            peer_hint: 0,
            from,
            channel: Box::new(Channel::construct(link)),
            is_polled,
            has_doorbell,
            read_at_last_check: 0,
        }
    }

    #[inline]
    pub(super) fn has_packet(&self) -> bool {
        self.reader.peek(&self.ring).is_some()
    }

    /// Reports a batch of packets. Returns whether there were any.
    #[inline(always)]
    pub(super) fn poll(&mut self, sink: &mut impl Sink) -> Result<bool, Corrupt> {
        let ring = &*self.ring;
        let mut spent = 0;
        while spent < BATCH_BYTES
            && let Some(header) = self.reader.peek(ring)
        {
            spent += PACKET_COST + usize::from(header.len);
            let Addr { ref gid, qpn, connid, .. } = self.from;
            let from = Origin { gid, qpn, connid: Some(connid), peer_hint: &mut self.peer_hint };
            if self.reader.pop(
                ring,
                header,
                #[inline(always)]
                |packet| sink.received(from, packet),
            )? {
                self.channel.wake();
            }
        }
        Ok(spent > 0)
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

    /// Reports the next packet, from the ring or its overflow area. Returns whether a cell was
    /// freed.
    #[inline(never)]
    fn take_next(&mut self, sink: &mut impl Sink) -> Result<bool, Corrupt> {
        let (ring, header) = (&self.ring, self.reader.peek(&self.ring).ok_or(Corrupt)?);
        let mut take = |packet: Reader<'_>| {
            sink.received(Origin::named(&self.from, &mut self.peer_hint), packet)
        };
        let must_wake = match self.reader.pop(ring, header, &mut take) {
            Ok(must_wake) => must_wake,
            Err(Corrupt) => {
                let Some(used) = self.reader.pop_overflow(ring, header, take)? else {
                    return Ok(false);
                };
                if let Err(error) = ring.discard(BULK + used.start..BULK + used.end) {
                    tracing::debug!("a ring keeps the pages of its overflow area: {error}");
                }
                self.reader.leave_cell(ring, true)
            }
        };
        if must_wake {
            self.channel.wake();
        }
        Ok(true)
    }

    /// Reports every packet that a writer left behind, up to cell number `end` if that is known.
    pub(super) fn drain(&mut self, end: Option<u32>, sink: &mut impl Sink) {
        for _ in 0..CELLS as usize + OVERFLOW / LENGTH_PREFIX {
            if end == Some(self.reader.read()) || self.take_next(sink).is_err() {
                break;
            }
        }
    }

    pub(super) fn mark_closed(&self) {
        self.reader.mark_closed(&self.ring);
        self.channel.end(&self.ring, 0);
    }

    pub(super) fn set_polled(&self, is_polled: bool) {
        self.reader.set_polled(&self.ring, is_polled);
    }

    /// Switches the ring from polling to the doorbell. Returns `false`, and does not, if it has a
    /// packet.
    pub(super) fn stop_polling_if_empty(&self) -> bool {
        self.set_polled(false);
        fence(SeqCst);
        let empty = !self.has_packet();
        self.set_polled(!empty);
        empty
    }

    /// Sends the doorbell to the writer, once. Returns whether the writer has it.
    pub(super) fn offer_doorbell(&mut self, bit: u8, doorbell: &Handle) -> bool {
        let send = |link| control::send_doorbell(link, bit, doorbell).is_ok();
        // A writer closes the link only once it has the doorbell.
        self.has_doorbell = self.has_doorbell || self.channel.link.as_ref().is_none_or(send);
        self.has_doorbell
    }

    /// Whether no packet has been read since the last call.
    pub(super) fn was_idle(&mut self) -> bool {
        std::mem::replace(&mut self.read_at_last_check, self.reader.read()) == self.reader.read()
    }
}
