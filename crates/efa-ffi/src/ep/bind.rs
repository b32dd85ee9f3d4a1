//! `fi_ep_bind`: the address vector, queues and counters that an endpoint is bound to.

use std::sync::Arc;

use efa_core::{Flags, Side};

use super::Ep;
use crate::abi::*;
use crate::av::Av;
use crate::boundary::{Result, check_flags, fail, require};
use crate::cntr::Cntr;
use crate::cq::{Cq, ProgressSet};
use crate::domain::Domain;
use crate::eq::Eq;
use crate::gda_cq::GdaCq;
use crate::lock::lock;

const TX_CNTR_FLAGS: u64 = FI_SEND | FI_READ | FI_WRITE;
const MIXED: &str = "an endpoint with a queue from cq_open_ext can have no other kind of queue, \
                     and no counter: the library sees none of its completions";

#[derive(Default)]
pub struct BoundObjects {
    av: Option<Arc<Av>>,
    tx_cq: Option<Arc<Cq>>,
    rx_cq: Option<Arc<Cq>>,
    /// Queues from `cq_open_ext`. An endpoint with one has no other kind of queue or counter.
    gda_tx_cq: Option<Arc<GdaCq>>,
    gda_rx_cq: Option<Arc<GdaCq>>,
    /// Each counter once, with the flags of all the operations that it counts.
    pub cntrs: Vec<(Arc<Cntr>, Flags)>,
    pub eq: Option<Arc<Eq>>,
}

impl BoundObjects {
    pub fn av(&self) -> Result<&Av> {
        self.av.as_deref().ok_or_else(|| fail(FI_ENOAV, "the endpoint has no address vector"))
    }

    /// Returns the size that the application asked for the receive CQ.
    pub fn cq_size(&self) -> Option<usize> {
        self.rx_cq.as_ref().map(|cq| cq.size)
    }

    /// Returns which of `FI_SEND` and `FI_RECV` have a completion queue or a counter.
    pub fn directions(&self) -> u64 {
        let tx = if self.cntr_flags() & TX_CNTR_FLAGS == 0 { 0 } else { FI_SEND };
        self.cq_directions() | tx | self.cntr_flags() & FI_RECV
    }

    /// Fails unless each direction in `caps` has a queue or a counter, and there is at least one.
    pub fn check(&self, caps: u64) -> Result {
        let missing = |kinds, direction| caps & kinds != 0 && self.directions() & direction == 0;
        require(!missing(TX_CNTR_FLAGS, FI_SEND), FI_ENOCQ, "sends have no CQ or counter")?;
        require(!missing(FI_RECV, FI_RECV), FI_ENOCQ, "receives have no CQ or counter")?;
        let has_any = !self.progress_sets().is_empty() || self.gda_cqs().is_some();
        require(has_any, FI_ENOCQ, "the endpoint has no queue or counter")
    }

    /// Returns the send and the receive CQ. A queue pair needs both, so one may serve as both.
    pub fn gda_cqs(&self) -> Option<(&GdaCq, &GdaCq)> {
        let (tx, rx) = (self.gda_tx_cq.as_deref(), self.gda_rx_cq.as_deref());
        tx.or(rx).zip(rx.or(tx))
    }

    /// Returns each queue and counter once, with the side whose completions it reads. Counters read
    /// and drop the completions of a side that has no queue.
    pub fn progress_sets(&self) -> Vec<(&ProgressSet, Side)> {
        let mut progress_sets = match (&self.tx_cq, &self.rx_cq) {
            (Some(tx), Some(rx)) if Arc::ptr_eq(tx, rx) => vec![(&tx.progress, Side::Both)],
            (tx, rx) => [(tx, Side::Tx), (rx, Side::Rx)]
                .into_iter()
                .filter_map(|(cq, side)| Some((&cq.as_ref()?.progress, side)))
                .collect(),
        };
        let without_cq = match self.cq_directions() {
            0 => Side::Both,
            FI_SEND => Side::Rx,
            FI_RECV => Side::Tx,
            _ => Side::Neither,
        };
        progress_sets.extend(self.cntrs.iter().map(|(cntr, _)| (&cntr.progress, without_cq)));
        progress_sets
    }

    fn cq_directions(&self) -> u64 {
        let tx = if self.tx_cq.is_some() || self.gda_tx_cq.is_some() { FI_SEND } else { 0 };
        tx | if self.rx_cq.is_some() || self.gda_rx_cq.is_some() { FI_RECV } else { 0 }
    }

    /// Fails unless a queue can be bound with `flags`.
    fn check_sides(&self, flags: u64) -> Result {
        check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        require(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS, "no direction is given")?;
        require(flags & self.cq_directions() == 0, FI_EINVAL, "that direction already has a queue")
    }

    fn cntr_flags(&self) -> u64 {
        self.cntrs.iter().fold(0, |all, (_, kinds)| all | kinds.bits())
    }
}

impl Ep {
    pub fn has_rx_cq(&self) -> bool {
        lock(&self.setup).bound.rx_cq.is_some()
    }

    pub(super) fn bind_any(&self, bound: &mut BoundObjects, other: AnyRef, flags: u64) -> Result {
        if let Some(cq) = other.downcast::<Cq>() {
            self.bind_cq(bound, &cq, flags)
        } else if let Some(cq) = other.downcast::<GdaCq>() {
            self.bind_gda_cq(bound, &cq, flags)
        } else if let Some(cntr) = other.downcast::<Cntr>() {
            self.bind_cntr(bound, cntr, flags)
        } else if let Some(av) = other.downcast::<Av>() {
            self.check_domain(&av.domain)?;
            require(bound.av.is_none(), FI_EINVAL, "the endpoint already has an address vector")?;
            bound.av = Some(av);
            Ok(())
        } else if let Some(eq) = other.downcast::<Eq>() {
            require(bound.eq.is_none(), FI_EINVAL, "the endpoint already has an event queue")?;
            bound.eq = Some(eq);
            Ok(())
        } else {
            Err(fail(FI_EINVAL, "only an AV, CQ, EQ or counter of efa-rs can be bound"))
        }
    }

    fn bind_cq(&self, bound: &mut BoundObjects, cq: &Arc<Cq>, flags: u64) -> Result {
        self.check_domain(&cq.domain)?;
        bound.check_sides(flags)?;
        require(bound.gda_cqs().is_none(), FI_EINVAL, MIXED)?;
        let sides = [(FI_SEND, &mut bound.tx_cq, &self.tx), (FI_RECV, &mut bound.rx_cq, &self.rx)];
        for (_, slot, op_flags) in sides.into_iter().filter(|(side, ..)| flags & side != 0) {
            *slot = Some(cq.clone());
            if flags & FI_SELECTIVE_COMPLETION == 0 {
                op_flags.force_completions();
            }
        }
        Ok(())
    }

    fn bind_gda_cq(&self, bound: &mut BoundObjects, cq: &Arc<GdaCq>, flags: u64) -> Result {
        self.check_domain(&cq.domain)?;
        bound.check_sides(flags)?;
        require(bound.progress_sets().is_empty(), FI_EINVAL, MIXED)?;
        let sides = [(FI_SEND, &mut bound.gda_tx_cq), (FI_RECV, &mut bound.gda_rx_cq)];
        for (_, slot) in sides.into_iter().filter(|(side, _)| flags & side != 0) {
            *slot = Some(cq.clone());
        }
        Ok(())
    }

    /// Binds a counter. With no flags it counts nothing, and only progresses the endpoint.
    fn bind_cntr(&self, bound: &mut BoundObjects, cntr: Arc<Cntr>, flags: u64) -> Result {
        self.check_domain(&cntr.domain)?;
        require(bound.gda_cqs().is_none(), FI_EINVAL, MIXED)?;
        check_flags(flags, efa_core::Cntr::KINDS.bits())?;
        require(flags & bound.cntr_flags() == 0, FI_EINVAL, "a counter has these flags already")?;
        let kinds = Flags::from_bits_retain(flags);
        match bound.cntrs.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &cntr)) {
            Some((_, counted)) => *counted |= kinds,
            None => bound.cntrs.push((cntr, kinds)),
        }
        if flags & FI_WRITE != 0 {
            self.tx.count_writes();
        }
        Ok(())
    }

    fn check_domain(&self, domain: &Arc<Domain>) -> Result {
        require(Arc::ptr_eq(domain, &self.domain), FI_EDOMAIN, "the object has another domain")
    }
}
