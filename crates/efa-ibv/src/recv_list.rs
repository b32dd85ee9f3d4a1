//! Posting receives.

use std::{io, iter, mem, ptr};

use crate::sys::{ibv_recv_wr, ibv_sge};
use crate::{Qp, status, unsupported};

/// Receive buffers of type `B`, each with a prepared work request, and a chain of those that are
/// pending: waiting to be posted.
#[derive(Debug)]
pub struct RecvList<B> {
    /// The vector never grows beyond its first capacity, because the requests point into it.
    entries: Vec<Entry<B>>,
    chain: *mut ibv_recv_wr,
    /// The length of the chain.
    pub pending: usize,
}

#[derive(Debug)]
struct Entry<B> {
    request: ibv_recv_wr,
    sge: ibv_sge,
    buffer: B,
}

// SAFETY: the list's pointers lead only into `entries`, which it owns.
unsafe impl<B: Send> Send for RecvList<B> {}

impl<B> RecvList<B> {
    /// Returns an empty list with room for `capacity` buffers.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), chain: ptr::null_mut(), pending: 0 }
    }

    /// Adds a pending buffer at the next index. It panics beyond the list's capacity.
    ///
    /// # Safety
    /// The device may write the memory of `sge` for as long as its lkey is valid.
    pub unsafe fn push(&mut self, wr_id: u64, sge: ibv_sge, buffer: B) {
        let index = self.entries.len();
        assert!(index < self.entries.capacity(), "there are no more buffers than receives");
        let request = ibv_recv_wr { wr_id, num_sge: 1, ..Default::default() };
        self.entries.push(Entry { request, sge, buffer });
        // SAFETY: the entry at `index` was just pushed.
        unsafe {
            let entry = self.entries.as_mut_ptr().add(index);
            (*entry).request.sg_list = &raw mut (*entry).sge;
        }
        self.recycle(index as u32);
    }

    /// Makes the buffer of a completed receive pending again, and returns it.
    #[inline]
    pub fn recycle(&mut self, index: u32) -> Option<&B> {
        ((index as usize) < self.entries.len()).then_some(())?;
        self.pending += 1;
        // SAFETY: `index` is in bounds, and rdma-core reads a request only during `post`.
        unsafe {
            let entry = self.entries.as_mut_ptr().add(index as usize);
            (*entry).request.next = mem::replace(&mut self.chain, &raw mut (*entry).request);
            Some(&(*entry).buffer)
        }
    }

    /// Returns the buffer at `index`.
    pub fn buffer(&self, index: u32) -> Option<&B> {
        self.entries.get(index as usize).map(|entry| &entry.buffer)
    }

    /// Returns the number of buffers, pending or posted.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Posts all pending buffers with one doorbell.
    ///
    /// # Errors
    /// The error of `ibv_post_recv`. The buffers that were not posted stay pending.
    pub fn post(&mut self, qp: &mut Qp) -> io::Result<()> {
        let (qp, mut bad_wr) = (qp.handle.raw, self.chain);
        // SAFETY: the chain lies within `entries`, and the verb has read it when it returns. On an
        // error `bad_wr` is one of the chain's requests.
        unsafe {
            let post = (*(*qp).qp_base.context).ops.post_recv.ok_or_else(unsupported)?;
            let code = if self.chain.is_null() { 0 } else { post(qp, self.chain, &mut bad_wr) };
            self.chain = if code == 0 { ptr::null_mut() } else { bad_wr };
            self.pending = iter::successors(self.chain.as_ref(), |it| it.next.as_ref()).count();
            status(code)
        }
    }
}
