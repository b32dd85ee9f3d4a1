//! The writing end of a ring.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::distance::Distance;
use super::ring::{
    BULK, BULK_QUIET, CELLS, CLOSED, INLINE, LINE, MAY_SLEEP, NOT_WATCHING, Ring, SHORT, Stamp,
};
use super::sync::fence;
use crate::copy::TO_MEMORY_FROM;
use crate::{Filled, Refusal, Writer, cache};

/// Below this length, a cache line spent on aligning the payload costs more than it saves.
const ALIGN_FROM: usize = 512;
/// How many short packets ahead the writer claims its lines. The reader looks one less ahead, which
/// takes the next cell back in time for a poll that finds it empty.
pub(super) const AHEAD: u32 = 3;

/// The writer's private state. Nothing that the reader stores can make it leave the ring.
#[derive(Debug, Default)]
pub(super) struct RingWriter {
    written: u32,
    /// The ring's `consumed` when last read, which is only when there seems to be no room.
    consumed: u32,
    /// What `consumed` was at the last refusal.
    refused_at: u32,
    /// The count and bulk offset of each long packet that may be unread, oldest first.
    spans: VecDeque<(u32, u32)>,
    bulk_next: usize,
    bulk_limit: usize,
    distance: Distance,
}

/// Room for one packet.
#[derive(Debug)]
pub(super) struct Slot {
    len: usize,
    offset: usize,
}

impl RingWriter {
    pub(super) fn construct(ring: &Ring) -> Self {
        // Until the reader says otherwise.
        ring.reader_mode.0.store(MAY_SLEEP, Relaxed);
        Self { bulk_limit: BULK_QUIET, ..Self::default() }
    }

    /// Finds room for a packet, which must then be [pushed](Self::push).
    #[inline(always)]
    pub(super) fn reserve(&mut self, ring: &Ring, len: usize, header_len: usize) -> Option<Slot> {
        if self.is_out_of_cells() {
            self.catch_up(ring);
            if self.is_out_of_cells() {
                return None;
            }
        }
        if len <= SHORT {
            cache::prefetch_to_write(ring.cell_line(self.written.wrapping_add(AHEAD)));
        }
        let offset = if len <= INLINE { 0 } else { self.reserve_bulk(ring, len, header_len)? };
        Some(Slot { len, offset })
    }

    /// Writes and publishes a packet. Returns whether the reader's doorbell must be rung.
    #[inline(always)]
    pub(super) fn push<F: Filled>(
        &mut self,
        ring: &Ring,
        slot: Slot,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<bool, Refusal> {
        let Slot { len, offset } = slot;
        let cell = ring.cell(self.written);
        let bytes =
            if len <= INLINE { cell.bytes.writer(0, len) } else { ring.bulk.writer(offset, len) };
        let mut bytes = bytes.expect("a slot is inside the ring");
        bytes.is_for_memory = len >= TO_MEMORY_FROM && self.distance.is_far();
        if let Err(refusal) = fill(bytes).check() {
            self.unreserve(len);
            return Err(refusal);
        }
        self.written = self.written.wrapping_add(1);
        let stamp = Stamp { number: self.written as u16, len: len as u16, offset: offset as u32 };
        cell.stamp.store(stamp.into(), Release);

        // A fence here would wait for the cell's cache line, and so end all overlap between sends.
        // Without one a reader can stop watching unnoticed, which only one that keeps polling
        // may risk: it still glances at every ring in turn.
        Ok(ring.reader_mode.0.load(Relaxed) != 0 && {
            fence(SeqCst);
            ring.reader_mode.0.load(Relaxed) & NOT_WATCHING != 0
        })
    }

    /// Gives back the room of a packet of `len` bytes that will not be published.
    #[cold]
    fn unreserve(&mut self, len: usize) {
        if let Some((_, start)) = self.spans.pop_back_if(|_| len > INLINE) {
            self.bulk_next = start as usize;
        }
    }

    /// Remembers how much room there was when [`reserve`](Self::reserve) found too little.
    pub(super) fn note_refusal(&mut self) {
        self.refused_at = self.consumed;
    }

    /// Asks to be woken when there is more room than at the last refusal. `false` if there is.
    pub(super) fn await_room(&self, ring: &Ring) -> bool {
        ring.writer_asleep.0.store(1, Relaxed);
        fence(SeqCst);
        ring.consumed.0.load(Relaxed) == self.refused_at
    }

    #[inline(always)]
    pub(super) fn is_closed(&self, ring: &Ring) -> bool {
        ring.reader_mode.0.load(Acquire) == CLOSED
    }

    pub(super) fn written(&self) -> u32 {
        self.written
    }

    #[inline(always)]
    pub(super) fn is_out_of_cells(&self) -> bool {
        self.written.wrapping_sub(self.consumed) >= CELLS
    }

    pub(super) fn is_grown(&self) -> bool {
        self.bulk_limit == BULK
    }

    /// Uses the whole bulk area from now on.
    pub(super) fn grow(&mut self) {
        self.bulk_limit = BULK;
    }

    /// Goes back to a quiet pair's share of the bulk area, unless a packet is still in it.
    pub(super) fn shrink(&mut self, ring: &Ring) -> bool {
        self.catch_up(ring);
        if self.spans.is_empty() {
            (self.bulk_next, self.bulk_limit) = (0, BULK_QUIET);
        }
        self.spans.is_empty()
    }

    fn catch_up(&mut self, ring: &Ring) {
        self.free_up_to(ring.consumed.0.load(Acquire));
    }

    fn free_up_to(&mut self, consumed: u32) {
        self.consumed = consumed;
        let unread = self.written.wrapping_sub(self.consumed);
        while self.spans.front().is_some_and(|span| self.written.wrapping_sub(span.0) > unread) {
            self.spans.pop_front();
        }
    }

    fn reserve_bulk(&mut self, ring: &Ring, len: usize, header_len: usize) -> Option<usize> {
        let padding = if len < ALIGN_FROM { 0 } else { header_len.wrapping_neg() % LINE };
        let size = (padding + len).next_multiple_of(LINE);
        let start = self.find_bulk(size).or_else(|| {
            if len < TO_MEMORY_FROM {
                self.catch_up(ring);
            } else {
                let consumed = self.distance.sound(self.consumed, || ring.consumed.0.load(Acquire));
                self.free_up_to(consumed);
            }
            self.find_bulk(size).filter(|_| !self.is_out_of_cells())
        })?;
        if len <= SHORT {
            let ahead = start + AHEAD as usize * size;
            cache::prefetch_to_write(ring.bulk_line(ahead));
            cache::prefetch_to_write(ring.bulk_line(ahead + size - LINE));
        }
        self.spans.push_back((self.written, start as u32));
        self.bulk_next = start + size;
        Some(start + padding)
    }

    fn find_bulk(&self, size: usize) -> Option<usize> {
        let next = self.bulk_next;
        match self.spans.front().map(|span| span.1 as usize) {
            Some(oldest) if oldest >= next => (next + size <= oldest).then_some(next),
            _ if next + size <= self.bulk_limit => Some(next),
            oldest => oldest.is_none_or(|oldest| size <= oldest).then_some(0),
        }
    }
}
