//! A queue pair that an adapter lends.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use super::ah_table::AhTable;
use super::gda_cq::VerbsGdaCq;
use super::routes::Routes;
use super::{advice, ibv, qp};
use crate::{Addr, Error, GdaCq, GdaQp, QpAttr, WorkRing};

const ACTION: &str = "open a queue pair";

#[derive(Debug)]
pub struct VerbsGdaQp {
    /// Declared first: it is gone before what it uses.
    qp: Mutex<ibv::Qp>,
    _cqs: [Arc<VerbsGdaCq>; 2],
    /// It has none, but counts as a queue pair whose completions may name an address handle.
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
        let (adapter, tx, rx) = (&*table.adapter, own(table, tx)?, own(table, rx)?);
        let (shape, routes) = (qp::shape(adapter, attr)?, Routes::construct(table));
        let qp =
            ibv::Qp::construct_with_bare(&table.pd, &tx.cq, &rx.cq, &shape).map_err(|error| {
                advice::lending(ACTION, error, |error| {
                    advice::queue(ACTION, adapter.attr.max_qp, error)
                })
            })?;
        let addr = qp::addr(adapter, &qp, &shape)?;
        Ok(Self { qp: Mutex::new(qp), _cqs: [tx, rx], _routes: routes, addr })
    }
}

fn own(table: &Arc<AhTable>, cq: &Arc<dyn GdaCq>) -> Result<Arc<VerbsGdaCq>, Error> {
    let any: Arc<dyn Any + Send + Sync> = cq.clone();
    let cq = any.downcast::<VerbsGdaCq>().ok().filter(|cq| Arc::ptr_eq(&cq.table, table));
    cq.ok_or_else(|| advice::invalid(ACTION, "its completion queue is of another device"))
}

impl GdaQp for VerbsGdaQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    fn rings(&self) -> Result<(WorkRing, WorkRing), Error> {
        self.qp.lock().unwrap_or_else(PoisonError::into_inner).rings().map_err(advice::rings)
    }
}
