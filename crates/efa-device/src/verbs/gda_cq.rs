//! A completion queue whose ring the application polls directly (GPUDirect Async).

use std::sync::Arc;

use efa_ibv::sys::{
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
};
use efa_ibv::{Cq, CqInit, Region};

use super::advice;
use super::ah_table::AhTable;
use crate::{CqRing, Error, GdaCq, Memory, gda};

#[derive(Debug)]
pub struct VerbsGdaCq {
    pub cq: Cq,
    /// Identifies the protection domain that the queue belongs to.
    pub table: Arc<AhTable>,
}

impl VerbsGdaCq {
    pub fn construct(
        table: Arc<AhTable>,
        depth: usize,
        memory: Option<Memory>,
    ) -> Result<Self, Error> {
        const ACTION: &str = "open a completion queue";
        let adapter = &*table.adapter;
        adapter.efa.ok_or_else(gda::no_rings)?;
        if memory.is_some() && !adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF) {
            let why = "this adapter, or its driver, cannot put a completion queue in a dmabuf";
            return Err(Error::Unsupported(why.into()));
        }
        if !(1..=adapter.max_cq_depth).contains(&depth) {
            let why = format!("it can have 1 to {} entries, not {depth}", adapter.max_cq_depth);
            return Err(advice::invalid(ACTION, why));
        }
        if memory.is_some_and(|memory| memory.dmabuf().is_none() || memory.range().is_empty()) {
            return Err(advice::invalid(ACTION, "its memory must be a dmabuf, with a length"));
        }
        // The C provider's choices, which fix the size of an entry: programs count on 32 bytes.
        let init = CqInit {
            depth: depth as u32,
            with_sgid: adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID),
            with_unsolicited: adapter.caps.unsolicited_write_recv,
            is_direct: false,
        };
        let dmabuf = memory.map(|it| Region { range: it.range(), dmabuf: it.dmabuf() });
        // SAFETY: `Memory::with_dmabuf` lets the device write the ring, and nothing here polls it.
        #[allow(unsafe_code)]
        let cq = unsafe { Cq::construct_with_gda(&adapter.context, init, dmabuf) };
        let cq = cq.map_err(|error| {
            advice::gda(ACTION, error, |error| advice::queue(ACTION, adapter.attr.max_cq, error))
        })?;
        Ok(Self { cq, table })
    }
}

impl GdaCq for VerbsGdaCq {
    fn ring(&self) -> Result<CqRing, Error> {
        let ring = self.cq.ring().map_err(advice::rings)?;
        Ok(CqRing { buffer: ring.buffer, entry_size: ring.entry_size, entries: ring.num_entries })
    }
}
