//! A completion queue that somebody else polls.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_cq, ibv_cq_init_attr_ex};

use super::efadv::{self, CqInitAttr, CqRingAttr, DmabufCqInitAttr, inlen, libefa};
use super::{Context, CqAttr, Owner, created, destroy, status, unsupported};
use crate::{CqRing, Memory};

/// `IBV_WC_STANDARD_FLAGS`.
const WC_FLAGS: u64 = 127;

#[derive(Debug)]
pub struct BareCq {
    raw: NonNull<ibv_cq>,
    owner: Owner,
    _context: Arc<Context>,
}

// SAFETY: it keeps rdma-core's lock, so queue pairs may come and go on any thread.
unsafe impl Send for BareCq {}
// SAFETY: likewise.
unsafe impl Sync for BareCq {}

impl BareCq {
    /// Its entries are in the dmabuf of `memory`, or else in memory of the driver's.
    pub fn construct(
        context: &Arc<Context>,
        attr: CqAttr,
        memory: Option<&Memory>,
    ) -> io::Result<Self> {
        let create = libefa()?.create_cq.ok_or_else(unsupported)?;
        let mut init =
            ibv_cq_init_attr_ex { cqe: attr.depth, wc_flags: WC_FLAGS, ..Default::default() };
        let head = CqInitAttr { comp_mask: 0, wc_flags: attr.efa_flags() };
        let mut efa = DmabufCqInitAttr { head, ..Default::default() };
        if let Some((memory, (fd, offset))) = memory.zip(memory.and_then(Memory::dmabuf)) {
            efa.flags = efadv::CQ_INIT_FLAGS_EXT_MEM_DMABUF;
            efa.buffer = ptr::with_exposed_provenance_mut(memory.range().start);
            (efa.length, efa.offset, efa.fd) = (memory.range().len() as u64, offset, fd);
        }
        // SAFETY: the pointers are valid, the size is right, and the maker of `memory` vouched for it.
        let raw = unsafe { create(context.raw(), &mut init, (&raw mut efa).cast(), inlen(&efa)) };
        Ok(Self { raw: created(raw)?.cast(), owner: Owner::default(), _context: context.clone() })
    }

    pub fn ring(&self) -> io::Result<CqRing> {
        let query = libefa()?.query_cq.ok_or_else(unsupported)?;
        let mut attr = CqRingAttr::default();
        // SAFETY: the queue is ours, and the size is right.
        status(unsafe { query(self.raw(), &raw mut attr, inlen(&attr)) })?;
        efadv::check_mask(attr.comp_mask)?;
        Ok(CqRing { buffer: attr.buffer, entry_size: attr.entry_size, entries: attr.num_entries })
    }

    pub(super) fn raw(&self) -> *mut ibv_cq {
        self.raw.as_ptr()
    }
}

impl Drop for BareCq {
    fn drop(&mut self) {
        // SAFETY: it is ours. While a queue pair uses it, the call fails and frees nothing.
        destroy("a completion queue", self.owner, || unsafe { sys::ibv_destroy_cq(self.raw()) });
    }
}
