//! Packets for a reader that has stopped polling, once its ring is full.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::RingWriter;
use crate::shm::ring::{CellHeader, LENGTH_PREFIX, Ring, overflow_size};
use crate::{FillResult, PostError, Writer};

impl RingWriter {
    /// Adds a packet for which [`reserve`](Self::reserve) has just found no room. The area takes
    /// `depth` packets, or more if the reader asked for more. Returns whether to ring the doorbell.
    pub(in crate::shm) fn push_overflow<F: FillResult>(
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
}
