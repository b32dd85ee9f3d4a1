//! The posted receives. All are posted from the start, since the owner may not poll for a long time.

use std::sync::Arc;

use super::advice;
use super::ibv::{self, Chunk, Pd, QpShape, RecvList};
use super::shortage::Shortage;
use crate::{Error, QpKind, Reader};

/// Marks the id of a receive, for failures, whose completions have no opcode.
pub const RECV_ID: u64 = 1 << 32;
/// What comes before a datagram in its buffer.
const GRH_LEN: usize = 40;
/// The most buffers to add at once, since registering them holds up the caller.
const STEP: usize = 256;
/// The most used buffers that wait for a shared doorbell.
pub const REPOST_BATCH: usize = 16;

#[derive(Debug)]
pub struct RecvQueue {
    buffers: RecvList,
    /// How many used buffers are worth a doorbell: never more than a quarter of all.
    batch: usize,

    limit: usize,
    header_len: usize,
    size: usize,
    /// Used buffers stay here.
    pub is_paused: bool,
    shortage: Shortage,
    pd: Arc<Pd>,
}

impl RecvQueue {
    pub fn construct(
        pd: &Arc<Pd>,
        qp: &mut ibv::Qp,
        shape: &QpShape,
        on_demand: bool,
    ) -> Result<Self, Error> {
        // A datagram that finds no receive is lost, not sent again.
        let (header_len, first) =
            if shape.kind == QpKind::Datagram { (GRH_LEN, STEP) } else { (0, 64) };
        let mut queue = Self {
            buffers: RecvList::with_capacity(shape.rx_depth as usize),
            batch: 1,

            limit: shape.rx_depth as usize,
            header_len,
            size: header_len + shape.caps.packet_size,
            is_paused: false,
            shortage: Shortage::default(),
            pd: pd.clone(),
        };
        if on_demand {
            queue.grow(first)?
        } else {
            queue.fill(first)?
        }
        qp.receive(&mut queue.buffers).map_err(Error::os("post receives"))?;
        Ok(queue)
    }

    /// Where `ulimit -l` is too low for all buffers, most of it is left to the caller's registrations.
    fn fill(&mut self, least: usize) -> Result<(), Error> {
        let Err(error) = self.grow(self.limit) else { return Ok(()) };
        let share = efa_os::memory::lockable_bytes()
            .map_or(0, |bytes| bytes / 4 / self.size)
            .min(self.limit / 2);
        self.grow(share.max(least)).or_else(|_| self.grow(least))?;
        let (posted, asked) = (self.buffers.count(), self.limit);
        tracing::warn!(
            "senders wait once {posted} packets are unpolled, rather than {asked}: {error}"
        );
        Ok(())
    }

    /// Takes back a buffer that holds `len` bytes, and lends its packet until the next repost.
    #[inline(always)]
    pub fn take(&mut self, index: u32, len: u32) -> Option<Reader<'_>> {
        let buffer = self.buffers.take(index)?;

        let mut packet = buffer.reader(len);
        packet.take(self.header_len)?;
        Some(packet)
    }

    /// The routing header of the datagram in a buffer.
    pub fn grh(&self, index: u32) -> Option<[u8; GRH_LEN]> {
        self.buffers.buffer(index)?.reader(u32::MAX).array()
    }

    /// To be called after each poll that found something, and outside it.
    #[inline(always)]
    pub fn tend(&mut self, qp: &mut ibv::Qp) {
        if self.buffers.waiting() >= self.batch {
            self.repost(qp);
        }
    }

    #[inline(never)]
    pub fn repost(&mut self, qp: &mut ibv::Qp) {
        if self.is_paused {
            return;
        }

        if let Err(error) = qp.receive(&mut self.buffers) {
            tracing::warn!("cannot post receives: {error}");
        }
    }

    /// Keeps `count` posted from now on, besides those that wait for a doorbell.
    pub fn reserve(&mut self, qp: &mut ibv::Qp, count: usize) {
        let have = self.buffers.count();
        let missing = count.saturating_add(REPOST_BATCH).min(self.limit).saturating_sub(have);
        if missing > 0 && self.shortage.allows_attempt() {
            let attempt = self.grow(missing.max(have.min(STEP)));
            self.shortage.note(attempt, "receive");
            self.repost(qp);
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<(), Error> {
        let count = count.min(self.limit - self.buffers.count());
        for buffer in Chunk::buffers(&self.pd, count, self.size).map_err(advice::memory)? {
            self.buffers.add(RECV_ID | self.buffers.count() as u64, buffer);
        }
        self.batch = (self.buffers.count() / 4).clamp(1, REPOST_BATCH);
        Ok(())
    }
}
