//! The writing end of a ring. Each packet takes a *cell*, and a long one also space in the
//! *bulk* area. Packets for a reader that has stopped polling go to the *overflow* area.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::distance::Distance;
use super::ring::{
    BULK, BULK_SMALL, CELLS, CLOSED, CellHeader, DECLINED, INLINE, LENGTH_PREFIX, LINE, MAY_SLEEP,
    NOT_ACCEPTED, NOT_POLLED, ONE_LINE, Ring, SPARE_CELLS, overflow_size,
};
use super::sync::fence;
use crate::cache::NON_TEMPORAL_FROM;
use crate::{Fault, FillResult, PostError, Reader, Writer, cache};

/// Below this length, a cache line spent on aligning the payload costs more than it saves.
const ALIGN_FROM: usize = 512;
/// Prefetching more lines than these for an answer delays it.
const MAX_PREFETCHED_ANSWER: usize = 3072;
/// How many short packets ahead the writer prefetches its lines. The reader prefetches one less, so
/// that it has the next cell back in time for a poll that finds it empty.
pub(super) const AHEAD: u32 = 3;

/// The writer's private state. Nothing that the reader stores can make it write outside the ring.
#[derive(Debug, Default)]
pub(super) struct RingWriter {
    written: u32,
    /// The ring's `consumed` when last read, which is only when there seems to be no room.
    consumed: u32,
    /// The limit for `written`. No cell is filled while the overflow area is in use.
    cell_limit: u32,
    /// The end offset and the number of the packets in the overflow area, while that is in use.
    overflow: Option<(usize, u32)>,
    /// What `written` was when the reader was last known to be alive.
    written_to_live_reader: u32,
    /// What `consumed` was when a send last found the ring full.
    consumed_when_full: u32,
    /// The count and bulk offset of each long packet that may be unread, oldest first.
    spans: VecDeque<(u32, u32)>,
    bulk_next: usize,
    bulk_limit: usize,
    /// The length of the last packet, until the lines of another like it have been prefetched.
    last_len: usize,
    /// What `written` was when that was done for a packet in the bulk area.
    prefetched_for: Option<u32>,
    distance: Distance,
}

/// A ring, as far as it has been written.
#[derive(Clone, Copy, Debug)]
pub struct RingState<'a> {
    ring: &'a Ring,
    written: u32,
}

impl RingState<'_> {
    /// Whether the reader has handled every packet. Asking takes a cache line from it.
    #[inline]
    pub fn is_drained(self) -> bool {
        self.ring.taken.0.load(Acquire) == self.written
    }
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
        ring.reader_mode.0.store(MAY_SLEEP | NOT_ACCEPTED, Relaxed);
        Self { bulk_limit: BULK_SMALL, cell_limit: CELLS - SPARE_CELLS, ..Self::default() }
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
        self.last_len = len;
        if len > INLINE {
            return Some(Slot { len, offset: self.reserve_bulk(ring, len, header_len)? });
        }
        let ahead = ring.cell_line(self.written.wrapping_add(AHEAD));
        cache::prefetch_to_write(ahead);
        if len > ONE_LINE {
            cache::prefetch_to_write(ahead.wrapping_add(LINE));
        }
        Some(Slot { len, offset: 0 })
    }

    /// Writes and publishes a packet. Returns whether the reader's doorbell must be rung.
    #[inline(always)]
    pub(super) fn push<F: FillResult>(
        &mut self,
        ring: &Ring,
        slot: Slot,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<bool, PostError> {
        let Slot { len, offset } = slot;
        let cell = ring.cell(self.written);
        let bytes =
            if len <= INLINE { cell.bytes.writer(0, len) } else { ring.bulk.writer(offset, len) };
        let mut bytes = bytes.expect("a slot is inside the ring");
        bytes.is_non_temporal = len >= NON_TEMPORAL_FROM
            && self.distance.is_far()
            && self.prefetched_for != Some(self.written);
        if let Err(error) = fill(bytes).check() {
            self.unreserve(len);
            return Err(error);
        }
        self.publish(ring, len as u16, offset as u32);
        if (INLINE + 1..NON_TEMPORAL_FROM).contains(&len) {
            self.prefetch_next_span(ring, len);
        }
        // A fence here would wait for the cell's cache line, and so end all overlap between sends.
        // Without one the writer may miss that the reader has stopped polling this ring. Only a
        // reader that never sleeps allows that, and it still scans every ring in turn.
        if ring.reader_mode.0.load(Relaxed) == 0 { Ok(false) } else { Self::check_reader(ring) }
    }

    #[inline(always)]
    fn publish(&mut self, ring: &Ring, len: u16, offset: u32) {
        let cell = ring.cell(self.written);
        self.written = self.written.wrapping_add(1);
        cell.header.store(CellHeader { number: self.written as u16, len, offset }.into(), Release);
    }

    /// Returns whether the doorbell must be rung for the packet just published. Fails if the reader
    /// has declined the ring.
    #[inline(always)]
    fn check_reader(ring: &Ring) -> Result<bool, PostError> {
        fence(SeqCst);
        let mode = ring.reader_mode.0.load(Relaxed);
        if mode & NOT_ACCEPTED != 0 && ring.claimed.0.fetch_add(1, AcqRel) & DECLINED != 0 {
            return Err(PostError::Failed(Fault::DECLINED));
        }
        Ok(mode & NOT_POLLED != 0)
    }

    /// Starts to take the lines of the next packet from the reader, who is polling them. Called when
    /// a packet has come, this overlaps with the caller's work on its answer.
    #[inline(always)]
    pub(super) fn prefetch_for_answer(&mut self, ring: &Ring) {
        // The reader's own prefetcher has taken back the lines that follow the last packet.
        match std::mem::take(&mut self.last_len) {
            ..=ONE_LINE => {}
            len if len <= INLINE => {
                cache::prefetch_to_write(ring.cell_line(self.written).wrapping_add(LINE))
            }
            len if len <= MAX_PREFETCHED_ANSWER => {
                self.prefetch_next_span(ring, len);
                self.prefetched_for = Some(self.written);
            }
            _ => {}
        }
        cache::prefetch_to_write(ring.cell_line(self.written));
    }

    /// Adds a packet to the overflow area, once [`reserve`](Self::reserve) has found no room. The
    /// area takes `depth` packets, or more if the reader asked. Returns whether to ring the doorbell.
    pub(super) fn push_overflow<F: FillResult>(
        &mut self,
        ring: &Ring,
        (len, depth): (usize, u32),
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<bool, PostError> {
        let (start, count) = self.overflow.unwrap_or_default();
        let has_room = count < depth.max(ring.rx_depth.0.load(Relaxed));
        let bytes = ring.overflow.writer(start, overflow_size(len)).filter(|_| has_room);
        let mut bytes = bytes.ok_or(PostError::RouteFull)?;
        bytes.put::<LENGTH_PREFIX>((len as u64).to_le_bytes());
        fill(bytes.take(len)).check()?;
        let end = start + overflow_size(len);
        let is_open = self.overflow.replace((end, count + 1)).is_some();
        // A reader stays at an open area's cell, and so is awake, until it has closed the area.
        let published = &ring.overflow_end.0;
        if is_open && published.compare_exchange(start as u32, end as u32, AcqRel, Acquire).is_ok()
        {
            return Ok(false);
        }
        // This takes the spare cell, or else the reader has just read every cell.
        published.store(end as u32, Relaxed);
        self.publish(ring, CellHeader::OVERFLOW, start as u32);
        self.cell_limit = self.written;
        Self::check_reader(ring)
    }

    pub(super) fn is_declined(&self, ring: &Ring) -> bool {
        ring.claimed.0.load(Acquire) & DECLINED != 0
    }

    /// Records that the reader is alive, so that the packets now in the ring count as delivered.
    pub(super) fn record_live_reader(&mut self) {
        // More packets may still be added under the overflow cell.
        self.written_to_live_reader = self.written.wrapping_sub(self.overflow.is_some().into());
    }

    /// Returns the packets that a dead reader did not read, and that may postdate its death.
    pub(super) fn unread<'a>(&self, ring: &'a Ring) -> impl Iterator<Item = Reader<'a>> {
        let since = |count| self.written.wrapping_sub(count);
        let unread =
            since(ring.taken.0.load(Relaxed)).min(since(self.written_to_live_reader)).min(CELLS);
        (1..=unread).rev().filter_map(move |age| {
            let cell = ring.cell(self.written.wrapping_sub(age));
            let CellHeader { len, offset, .. } = cell.header.load(Relaxed).into();
            match len {
                CellHeader::OVERFLOW => {
                    ring.overflow_packet(offset as usize).map(|(packet, _)| packet)
                }
                _ if usize::from(len) <= INLINE => cell.bytes.reader(0, len.into()),
                _ => ring.bulk.reader(offset as usize, len.into()),
            }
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
    pub(super) fn record_full(&mut self) {
        self.consumed_when_full = self.consumed;
    }

    /// Asks to be woken when the reader frees space. Returns `false` if it has done so since the
    /// ring was found full.
    pub(super) fn await_room(&self, ring: &Ring) -> bool {
        ring.writer_asleep.0.store(1, Relaxed);
        fence(SeqCst);
        ring.consumed.0.load(Relaxed) == self.consumed_when_full
    }

    #[inline(always)]
    pub(super) fn is_closed(&self, ring: &Ring) -> bool {
        ring.reader_mode.0.load(Acquire) == CLOSED
    }

    #[inline]
    pub(super) fn state<'a>(&self, ring: &'a Ring) -> RingState<'a> {
        RingState { ring, written: self.written }
    }

    pub(super) fn consumed(&self) -> u32 {
        self.consumed
    }

    pub(super) fn written(&self) -> u32 {
        self.written
    }

    #[inline(always)]
    pub(super) fn is_out_of_cells(&self) -> bool {
        self.cell_limit.wrapping_sub(self.written) as i32 <= 0
    }

    pub(super) fn is_grown(&self) -> bool {
        self.bulk_limit == BULK
    }

    /// Uses the whole bulk area from now on.
    pub(super) fn grow(&mut self) {
        self.bulk_limit = BULK;
    }

    /// Goes back to [`BULK_SMALL`] bytes of the bulk area, unless a packet is still in that area.
    pub(super) fn shrink(&mut self, ring: &Ring) -> bool {
        self.catch_up(ring);
        if self.spans.is_empty() {
            (self.bulk_next, self.bulk_limit) = (0, BULK_SMALL);
        }
        self.spans.is_empty()
    }

    fn catch_up(&mut self, ring: &Ring) {
        self.free_up_to(ring.consumed.0.load(Acquire));
    }

    fn free_up_to(&mut self, consumed: u32) {
        self.consumed = consumed;
        let unread = self.written.wrapping_sub(self.consumed);
        self.overflow.take_if(|_| unread == 0);
        self.cell_limit = if self.overflow.is_some() {
            self.written
        } else {
            consumed.wrapping_add(CELLS - SPARE_CELLS)
        };
        while self.spans.front().is_some_and(|span| self.written.wrapping_sub(span.0) > unread) {
            self.spans.pop_front();
        }
    }

    fn reserve_bulk(&mut self, ring: &Ring, len: usize, header_len: usize) -> Option<usize> {
        let padding = if len < ALIGN_FROM { 0 } else { header_len.wrapping_neg() % LINE };
        let size = (padding + len).next_multiple_of(LINE);
        let start = self.find_bulk(size).or_else(|| {
            if len < NON_TEMPORAL_FROM {
                self.catch_up(ring);
            } else {
                let consumed =
                    self.distance.timed_load(self.consumed, || ring.consumed.0.load(Acquire));
                self.free_up_to(consumed);
            }
            self.find_bulk(size).filter(|_| !self.is_out_of_cells())
        })?;
        self.spans.push_back((self.written, start as u32));
        self.bulk_next = start + size;
        Some(start + padding)
    }

    /// Takes the lines of another packet of `len` bytes from the reader's cache, if they are free.
    #[inline(never)]
    fn prefetch_next_span(&self, ring: &Ring, len: usize) {
        let size = len + LINE;
        let lines =
            self.find_bulk(size).into_iter().flat_map(|start| (start..start + size).step_by(LINE));
        lines.for_each(|at| cache::prefetch_to_write(ring.bulk_line(at)));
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
