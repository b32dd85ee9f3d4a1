//! The receive buffers. All are posted from the start, because the application may go a long time
//! without polling.

use std::sync::Arc;

use efa_ibv::{Pd, Qp, QpInit, RecvWqe};

use super::backoff::Backoff;
use super::chunk::{Buffer, Chunk};
use crate::{Error, QpAttr, Reader};

/// The most buffers. Each index fits a request id, and the 16-bit producer counter.
pub const MAX_DEPTH: usize = 1 << 15;
/// The length of the global routing header, which precedes a UD datagram in its buffer.
pub const GRH_LEN: usize = 40;

/// The most consumed buffers that wait to be reposted with one doorbell.
pub const REPOST_BATCH: usize = 16;

#[derive(Debug)]
pub struct RecvQueue {
    /// Indexed by request id.
    buffers: Vec<(RecvWqe, Buffer)>,
    /// How many consumed buffers are worth a doorbell: never more than a quarter of all.
    pub repost_batch: u32,
    /// The doorbell is not rung for consumed buffers.
    pub is_paused: bool,
    limit: usize,
    header_len: usize,
    size: usize,
    huge_pages: bool,
    backoff: Backoff,
    pd: Arc<Pd>,
}

impl RecvQueue {
    pub fn construct(
        pd: &Arc<Pd>,
        qp: &mut Qp,
        init: &QpInit,
        packet_size: usize,
        attr: &QpAttr,
    ) -> Result<Self, Error> {
        // A datagram that finds no receive is lost, not sent again.
        let (header_len, first) = if init.is_srd { (0, 64) } else { (GRH_LEN, 256) };
        let mut queue = Self {
            buffers: Vec::new(),
            repost_batch: 1,
            limit: init.rx_depth as usize,
            header_len,
            size: header_len + packet_size,
            huge_pages: attr.huge_pages,
            is_paused: false,
            backoff: Backoff::default(),
            pd: pd.clone(),
        };
        if attr.posts_on_demand { queue.grow(qp, first) } else { queue.fill(qp, first) }?;
        qp.recv_flush().map_err(Error::os("post receives"))?;
        Ok(queue)
    }

    /// Allocates all buffers. If `ulimit -l` is too low for that, most of it is left to the
    /// application.
    fn fill(&mut self, qp: &mut Qp, least: usize) -> Result<(), Error> {
        let Err(error) = self.grow(qp, self.limit) else { return Ok(()) };
        let share = efa_os::memory::lockable_bytes()
            .map_or(0, |bytes| bytes / 4 / self.size)
            .min(self.limit / 2);
        self.grow(qp, share.max(least)).or_else(|_| self.grow(qp, least))?;
        let (posted, asked) = (self.buffers.len(), self.limit);
        tracing::warn!(
            "senders wait once {posted} packets are unpolled, rather than {asked}: {error}"
        );
        Ok(())
    }

    /// Adds a consumed buffer to the next batch of receives, and returns its packet of `len` bytes.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn take(&mut self, qp: &mut Qp, index: u16, len: u32) -> Option<Reader<'_>> {
        let (wqe, buffer) = self.buffers.get(usize::from(index))?;
        // SAFETY: the buffer outlives the queue pair, and its last receive has completed. Only
        // `repost` flushes the batch, and cannot be called while the packet is borrowed.
        unsafe { qp.recv_add(wqe) };
        let mut packet = buffer.reader(len);
        packet.take(self.header_len)?;
        Some(packet)
    }

    /// Returns the routing header of the datagram in a buffer.
    pub fn grh(&self, index: u16) -> Option<[u8; GRH_LEN]> {
        self.buffers.get(usize::from(index))?.1.reader(u32::MAX).array()
    }

    /// Posts the consumed buffers again.
    #[inline(always)]
    pub fn repost(&mut self, qp: &mut Qp) {
        if !self.is_paused
            && let Err(error) = qp.recv_flush()
        {
            warn(error);
        }
    }

    /// Keeps `count` receives posted from now on, besides those that wait for a doorbell.
    pub fn reserve(&mut self, qp: &mut Qp, count: usize) {
        let have = self.buffers.len();
        let missing = count.saturating_add(REPOST_BATCH).min(self.limit).saturating_sub(have);
        if missing > 0 && self.backoff.allows_attempt() {
            let attempt = self.grow(qp, missing.max(have.min(Chunk::step(self.size))));
            self.backoff.record(attempt, "receive");
            self.repost(qp);
        }
    }

    #[cold]
    #[allow(unsafe_code)]
    fn grow(&mut self, qp: &mut Qp, count: usize) -> Result<(), Error> {
        let count = count.min(self.limit - self.buffers.len());
        for buffer in Chunk::buffers(&self.pd, count, self.size, self.huge_pages)? {
            let wqe = RecvWqe::new(self.buffers.len() as u16, buffer.whole());
            self.buffers.push((wqe, buffer));
            // SAFETY: the buffer outlives the queue pair, whose depth is `limit`.
            unsafe { qp.recv_add(&wqe) };
        }
        self.repost_batch = (self.buffers.len() / 4).clamp(1, REPOST_BATCH) as u32;
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn warn(error: std::io::Error) {
    tracing::warn!("cannot post receives: {error}");
}
