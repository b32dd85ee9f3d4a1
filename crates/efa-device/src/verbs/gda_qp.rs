//! A queue pair whose rings the application drives directly (GPUDirect Async).

use std::any::Any;
use std::sync::Arc;

use efa_ibv::Qp;

use super::advice;
use super::ah_table::AhTable;
use super::gda_cq::VerbsGdaCq;
use super::routes::Routes;
use crate::{Addr, Error, GdaCq, GdaQp, QpAttr, WorkRing};

const ACTION: &str = "open a queue pair";

#[derive(Debug)]
pub struct VerbsGdaQp {
    /// Declared first, so that it is destroyed before its completion queues.
    qp: Qp,
    _cqs: [Arc<VerbsGdaCq>; 2],
    /// Stays empty, but counts this as a queue pair whose CQEs may name an address handle.
    _routes: Routes,
    addr: Addr,
}

impl VerbsGdaQp {
    pub fn construct(
        table: &Arc<AhTable>,
        tx: &Arc<dyn GdaCq>,
        rx: &Arc<dyn GdaCq>,
        attr: &QpAttr,
    ) -> Result<Self, Error> {
        let (adapter, tx, rx) = (&*table.adapter, downcast(table, tx)?, downcast(table, rx)?);
        let (init, routes) = (adapter.qp_init(attr)?.0, Routes::construct(table));
        let qp = Qp::construct(&table.pd, &tx.cq, &rx.cq, &init).map_err(|error| {
            advice::gda(ACTION, error, |error| advice::queue(ACTION, adapter.attr.max_qp, error))
        })?;
        Ok(Self { addr: adapter.addr_of(&qp, &init)?, qp, _cqs: [tx, rx], _routes: routes })
    }
}

fn downcast(table: &Arc<AhTable>, cq: &Arc<dyn GdaCq>) -> Result<Arc<VerbsGdaCq>, Error> {
    let any: Arc<dyn Any + Send + Sync> = cq.clone();
    let cq = any.downcast::<VerbsGdaCq>().ok().filter(|cq| Arc::ptr_eq(&cq.table, table));
    cq.ok_or_else(|| advice::invalid(ACTION, "its completion queue is of another device"))
}

impl GdaQp for VerbsGdaQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    fn rings(&self) -> Result<(WorkRing, WorkRing), Error> {
        let [sq, rq] = self.qp.rings().map_err(advice::rings)?.map(|ring| WorkRing {
            buffer: ring.buffer,
            entry_size: ring.entry_size,
            entries: ring.num_entries,
            doorbell: ring.doorbell,
            max_batch: ring.max_batch,
        });
        Ok((sq, rq))
    }
}
