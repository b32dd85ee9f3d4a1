//! Posting receives.

use std::{io, ptr};

use ibverbs_sys::{ibv_recv_wr, ibv_sge};

use super::Qp;
use super::post::raw;
use crate::verbs::ibv::{Buffer, status, unsupported};

/// Receive buffers, each with its request ready, and a chain of those that wait to be posted.
#[derive(Debug)]
pub struct RecvList {
    /// It never grows beyond its first capacity, since requests point into it.
    entries: Vec<Entry>,
    chain: *mut ibv_recv_wr,
    waiting: usize,
}

#[derive(Debug)]
struct Entry {
    request: ibv_recv_wr,
    sge: ibv_sge,
    buffer: Buffer,
}

// SAFETY: its pointers lead only into `entries`, which it owns.
unsafe impl Send for RecvList {}

impl RecvList {
    pub fn with_capacity(most: usize) -> Self {
        Self { entries: Vec::with_capacity(most), chain: ptr::null_mut(), waiting: 0 }
    }

    /// Adds a buffer, to be posted. Its index is the low half of `id`.
    pub fn add(&mut self, id: u64, buffer: Buffer) {
        let (index, sge) = (self.entries.len(), raw(buffer.sge(u32::MAX)));
        assert!(index < self.entries.capacity(), "there are no more buffers than receives");
        let (next, sg_list) = (ptr::null_mut(), ptr::null_mut());
        let request = ibv_recv_wr { wr_id: id, next, sg_list, num_sge: 1 };
        self.entries.push(Entry { request, sge, buffer });
        // SAFETY: that entry exists now.
        unsafe {
            let entry = self.entries.as_mut_ptr().add(index);
            (*entry).request.sg_list = &raw mut (*entry).sge;
        }
        self.take(index as u32);
    }

    /// Lets a buffer that the adapter has finished with wait to be posted again.
    #[inline(always)]
    pub fn take(&mut self, index: u32) -> Option<&Buffer> {
        ((index as usize) < self.entries.len()).then_some(())?;
        self.waiting += 1;
        // SAFETY: that entry exists, and rdma-core reads requests only while they are posted.
        unsafe {
            let entry = self.entries.as_mut_ptr().add(index as usize);
            (*entry).request.next = std::mem::replace(&mut self.chain, &raw mut (*entry).request);
            Some(&(*entry).buffer)
        }
    }

    pub fn buffer(&self, index: u32) -> Option<&Buffer> {
        self.entries.get(index as usize).map(|entry| &entry.buffer)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub fn waiting(&self) -> usize {
        self.waiting
    }
}

impl Qp {
    /// Posts what waits in `list` behind one doorbell. On an error, what was not posted goes on waiting.
    pub fn receive(&mut self, list: &mut RecvList) -> io::Result<()> {
        let mut refused = list.chain;
        // SAFETY: the chain lies within the list, and is read before the call returns. It reports
        // one of the chain's requests as refused.
        unsafe {
            let post = (*(*self.plain()).context).ops.post_recv.ok_or_else(unsupported)?;
            let code =
                if refused.is_null() { 0 } else { post(self.plain(), list.chain, &mut refused) };
            list.chain = if code == 0 { ptr::null_mut() } else { refused };
            list.waiting =
                std::iter::successors(list.chain.as_ref(), |it| it.next.as_ref()).count();
            status(code)
        }
    }
}
