//! The reading end of a ring. Each packet has a *cell*, unless it is in the *overflow*
//! area, which the writer uses while this end does not poll.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::ring::{
    CELLS, CLOSED, CellHeader, DECLINED, INLINE, LINE, MAX_PACKET, MAY_SLEEP, NOT_POLLED, ONE_LINE,
    OVERFLOW_CLOSED, Ring,
};
use super::ring_writer::AHEAD;
use super::sync::fence;
use crate::{Reader, cache};

/// How many small packets are read before the writer is told.
const PUBLISH_EVERY: u32 = CELLS.div_ceil(4);

/// The longest packet whose lines are prefetched: a page after a header. The copy of a longer one
/// keeps as many lines in flight as the core can.
const MAX_PREFETCHED: usize = 4096 + LINE;

/// The reader's private state.
#[derive(Debug)]
pub(super) struct RingReader {
    read: u32,
    /// The last packet used both lines of its cell, and so the next is likely to.
    expects_two_lines: bool,
    mode: u32,
    writer_may_sleep: bool,
    /// The read offset in the overflow area, while the next cell announces that area.
    overflow_read: Option<usize>,
}

/// A cell's header describes no packet inside the ring: it is corrupt, or announces the overflow
/// area.
#[derive(Debug)]
pub(super) struct Corrupt;

impl RingReader {
    pub(super) fn construct(ring: &Ring, may_sleep: bool, writer_may_sleep: bool) -> Self {
        let mode = if may_sleep { MAY_SLEEP } else { 0 };
        let reader =
            Self { read: 0, expects_two_lines: false, mode, writer_may_sleep, overflow_read: None };
        reader.set_polled(ring, true);
        reader
    }

    /// Declines the ring, so that the writer uses the network. Returns how many cells it had
    /// filled.
    pub(super) fn construct_to_decline(ring: &Ring) -> (Self, u32) {
        let reader = Self {
            read: 0,
            expects_two_lines: false,
            mode: 0,
            writer_may_sleep: false,
            overflow_read: None,
        };
        (reader, ring.claimed.0.fetch_or(DECLINED, AcqRel) & !DECLINED)
    }

    /// Returns the header of the next packet, if that has been published.
    #[inline(always)]
    pub(super) fn peek(&self, ring: &Ring) -> Option<CellHeader> {
        let header = CellHeader::from(ring.cell(self.read).header.load(Acquire));
        let is_there = header.number == self.read.wrapping_add(1) as u16;
        // Prefetching the payload lets it arrive together with the header, and not after it.
        if !is_there && self.expects_two_lines {
            cache::prefetch(ring.cell_line(self.read).wrapping_add(LINE));
        }
        is_there.then_some(header)
    }

    /// Passes the packet from [`peek`](Self::peek) to `take`, then frees its space. Returns whether
    /// the writer must be woken.
    #[inline(always)]
    pub(super) fn pop(
        &mut self,
        ring: &Ring,
        header: CellHeader,
        take: impl FnOnce(Reader<'_>),
    ) -> Result<bool, Corrupt> {
        let len = usize::from(header.len);
        self.expects_two_lines = (ONE_LINE + 1..=INLINE).contains(&len);
        let packet = match len {
            ..=INLINE => {
                let ahead = ring.cell_line(self.read.wrapping_add(AHEAD - 1));
                cache::prefetch(ahead);
                if self.expects_two_lines {
                    cache::prefetch(ahead.wrapping_add(LINE));
                }
                ring.cell(self.read).bytes.reader(0, len)
            }
            _ if len <= MAX_PACKET => {
                if len <= MAX_PREFETCHED {
                    self.prefetch_packets(ring, header);
                }
                ring.bulk.reader(header.offset as usize, len)
            }
            _ => None,
        };
        take(packet.ok_or(Corrupt)?);
        Ok(self.leave_cell(ring, len > INLINE))
    }

    /// Asks for all lines of a packet at once, and for those of the next if that is there. Otherwise
    /// the payload would be fetched only after the header has come.
    #[inline(never)]
    fn prefetch_packets(&self, ring: &Ring, header: CellHeader) {
        let prefetch = |CellHeader { offset, len, .. }| {
            let (start, len) = (offset as usize, MAX_PREFETCHED.min(len.into()));
            (start / LINE * LINE..start.saturating_add(len))
                .step_by(LINE)
                .for_each(|at| cache::prefetch(ring.bulk_line(at)));
        };
        prefetch(header);
        let next = CellHeader::from(ring.cell(self.read.wrapping_add(1)).header.load(Relaxed));
        if next.number == header.number.wrapping_add(1) && usize::from(next.len) > INLINE {
            prefetch(next);
        }
    }

    /// Passes the next packet of the overflow area to `take`. If there is none, this closes the
    /// area and returns the range that was used, and [`leave_cell`](Self::leave_cell) must follow.
    pub(super) fn pop_overflow(
        &mut self,
        ring: &Ring,
        header: CellHeader,
        take: impl FnOnce(Reader<'_>),
    ) -> Result<Option<Range<usize>>, Corrupt> {
        let start = if header.len == CellHeader::OVERFLOW {
            header.offset as usize
        } else {
            return Err(Corrupt);
        };
        let next = self.overflow_read.take().unwrap_or(start);
        let end = &ring.overflow_end.0;
        if end.compare_exchange(next as u32, OVERFLOW_CLOSED, AcqRel, Acquire).is_ok() {
            return ring.overflow.reader(next, 0).map(|_| Some(start..next)).ok_or(Corrupt);
        }
        let (packet, next) = ring.overflow_packet(next).ok_or(Corrupt)?;
        take(packet);
        self.overflow_read = Some(next);
        Ok(None)
    }

    /// Moves on to the next cell. Returns whether the writer must be woken.
    #[inline(always)]
    pub(super) fn leave_cell(&mut self, ring: &Ring, must_publish: bool) -> bool {
        self.read = self.read.wrapping_add(1);
        ring.taken.0.store(self.read, Release);
        if !must_publish && !self.read.is_multiple_of(PUBLISH_EVERY) {
            return false;
        }
        ring.consumed.0.store(self.read, Release);
        self.writer_may_sleep && {
            fence(SeqCst);
            ring.writer_asleep.0.load(Relaxed) != 0 && ring.writer_asleep.0.swap(0, Relaxed) != 0
        }
    }

    /// Tells the writer whether its packets are seen without the doorbell. After `false`, fence
    /// and peek once more.
    pub(super) fn set_polled(&self, ring: &Ring, is_polled: bool) {
        ring.reader_mode.0.store(self.mode | if is_polled { 0 } else { NOT_POLLED }, Relaxed);
    }

    pub(super) fn mark_closed(&self, ring: &Ring) {
        ring.reader_mode.0.store(CLOSED, Release);
    }

    pub(super) fn read(&self) -> u32 {
        self.read
    }
}
