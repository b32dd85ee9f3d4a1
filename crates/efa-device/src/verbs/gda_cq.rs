//! A completion queue that an adapter lends.

use std::sync::Arc;

use super::advice;
use super::ah_table::AhTable;
use super::ibv::{BareCq, CqAttr, EfaCaps};
use crate::{CqRing, Error, GdaCq, Memory, gda};

#[derive(Debug)]
pub struct VerbsGdaCq {
    pub cq: BareCq,
    /// Tells the device that it is of.
    pub table: Arc<AhTable>,
}

impl VerbsGdaCq {
    pub fn construct(
        table: Arc<AhTable>,
        depth: usize,
        memory: Option<&Memory>,
    ) -> Result<Self, Error> {
        const ACTION: &str = "open a completion queue";
        let adapter = &*table.adapter;
        adapter.efa.ok_or_else(gda::no_rings)?;
        if memory.is_some() && !adapter.has(EfaCaps::CQ_WITH_EXT_MEM_DMABUF) {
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
        let attr = CqAttr {
            depth: depth as u32,
            with_sgid: adapter.has(EfaCaps::CQ_WITH_SGID),
            with_unsolicited: adapter.caps.unsolicited_write_recv,
        };
        let cq = BareCq::construct(&adapter.context, attr, memory).map_err(|error| {
            advice::lending(ACTION, error, |error| {
                advice::queue(ACTION, adapter.attr.max_cq, error)
            })
        })?;
        Ok(Self { cq, table })
    }
}

impl GdaCq for VerbsGdaCq {
    fn ring(&self) -> Result<CqRing, Error> {
        self.cq.ring().map_err(advice::rings)
    }
}
