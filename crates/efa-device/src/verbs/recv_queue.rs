//! The receive buffers. All are posted from the start, because the application may go a long time
//! without polling.

use std::sync::Arc;

use efa_ibv::{Pd, Qp, QpInit, RecvList};

use super::backoff::Backoff;
use super::chunk::{Buffer, Chunk};
use crate::{Error, Reader};

/// Marks the `wr_id` of a receive, because an error CQE has no opcode.
pub const RECV_ID: u64 = 1 << 32;
/// The length of the global routing header, which precedes a UD datagram in its buffer.
const GRH_LEN: usize = 40;
/// The most buffers to add in one step, because registering them blocks the caller.
const STEP: usize = 256;
/// The most consumed buffers that wait to be reposted with one doorbell.
pub const REPOST_BATCH: usize = 16;

#[derive(Debug)]
pub struct RecvQueue {
    pub buffers: RecvList<Buffer>,
    /// How many consumed buffers are worth a doorbell: never more than a quarter of all.
    pub repost_batch: usize,
    /// Consumed buffers are not reposted.
    pub is_paused: bool,
    limit: usize,
    header_len: usize,
    size: usize,
    backoff: Backoff,
    pd: Arc<Pd>,
}

impl RecvQueue {
    pub fn construct(
        pd: &Arc<Pd>,
        qp: &mut Qp,
        init: &QpInit,
        packet_size: usize,
        on_demand: bool,
    ) -> Result<Self, Error> {
        // A datagram that finds no receive is lost, not sent again.
        let (header_len, first) = if init.is_srd { (0, 64) } else { (GRH_LEN, STEP) };
        let mut queue = Self {
            buffers: RecvList::with_capacity(init.rx_depth as usize),
            repost_batch: 1,
            limit: init.rx_depth as usize,
            header_len,
            size: header_len + packet_size,
            is_paused: false,
            backoff: Backoff::default(),
            pd: pd.clone(),
        };
        if on_demand { queue.grow(first) } else { queue.fill(first) }?;
        queue.buffers.post(qp).map_err(Error::os("post receives"))?;
        Ok(queue)
    }

    /// Allocates all buffers. If `ulimit -l` is too low for that, most of it is left to the
    /// application.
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

    /// Queues a consumed buffer for reposting, and returns its packet of `len` bytes.
    #[inline]
    pub fn take(&mut self, index: u32, len: u32) -> Option<Reader<'_>> {
        let mut packet = self.buffers.recycle(index)?.reader(len);
        packet.take(self.header_len)?;
        Some(packet)
    }

    /// Returns the routing header of the datagram in a buffer.
    pub fn grh(&self, index: u32) -> Option<[u8; GRH_LEN]> {
        self.buffers.buffer(index)?.reader(u32::MAX).array()
    }

    /// Posts the consumed buffers again. No poll may be open.
    #[inline(never)]
    pub fn repost(&mut self, qp: &mut Qp) {
        if !self.is_paused
            && let Err(error) = self.buffers.post(qp)
        {
            tracing::warn!("cannot post receives: {error}");
        }
    }

    /// Keeps `count` receives posted from now on, besides those that wait for a doorbell.
    pub fn reserve(&mut self, qp: &mut Qp, count: usize) {
        let have = self.buffers.count();
        let missing = count.saturating_add(REPOST_BATCH).min(self.limit).saturating_sub(have);
        if missing > 0 && self.backoff.allows_attempt() {
            let attempt = self.grow(missing.max(have.min(STEP)));
            self.backoff.record(attempt, "receive");
            self.repost(qp);
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) -> Result<(), Error> {
        let count = count.min(self.limit - self.buffers.count());
        for buffer in Chunk::buffers(&self.pd, count, self.size)? {
            let wr_id = RECV_ID | self.buffers.count() as u64;
            buffer.add_to(&mut self.buffers, wr_id);
        }
        self.repost_batch = (self.buffers.count() / 4).clamp(1, REPOST_BATCH);
        Ok(())
    }
}
