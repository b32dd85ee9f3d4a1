//! `fi_ep_bind`: the address vector, queues and counters that an endpoint is bound to.

use std::sync::Arc;

use efa_core::{DirectAttr, Flags, Side};
use efa_device::DirectQueues;

use super::Ep;
use crate::abi::*;
use crate::av::Av;
use crate::boundary::{Result, check_flags, fail, require};
use crate::cntr::Cntr;
use crate::cq::{Cq, ProgressSet};
use crate::domain::Domain;
use crate::eq::Eq;
use crate::hw_cntr::HwCntr;
use crate::lock::lock;

const TX_CNTR_FLAGS: u64 = FI_SEND | FI_READ | FI_WRITE;

#[derive(Default)]
pub struct BoundObjects {
    av: Option<Arc<Av>>,
    tx_cq: Option<Arc<Cq>>,
    rx_cq: Option<Arc<Cq>>,
    /// They progress nothing, so they do not stand in for a queue.
    hw_cntrs: Vec<(Arc<HwCntr>, Flags)>,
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
        require(!self.progress_sets().is_empty(), FI_ENOCQ, "the endpoint has no queue or counter")
    }

    /// Returns the adapter's queues and counters for a direct endpoint with `attr`.
    pub fn direct_queues(&self, attr: &DirectAttr) -> Result<DirectQueues> {
        let adapter_cq =
            |cq: &Option<Arc<Cq>>| cq.as_ref().map_or(Ok(None), |it| it.adapter_cq(attr));
        let mut queues = DirectQueues::default();
        (queues.tx_cq, queues.rx_cq) = (adapter_cq(&self.tx_cq)?, adapter_cq(&self.rx_cq)?);
        for (cntr, kinds) in self.hw_cntrs.iter().filter(|(_, kinds)| !kinds.is_empty()) {
            cntr.core.add_to(&mut queues, *kinds)?;
        }
        Ok(queues)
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
        let tx = if self.tx_cq.is_some() { FI_SEND } else { 0 };
        tx | if self.rx_cq.is_some() { FI_RECV } else { 0 }
    }

    /// Fails unless a queue can be bound with `flags`.
    fn check_sides(&self, flags: u64) -> Result {
        check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        require(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS, "no direction is given")?;
        require(flags & self.cq_directions() == 0, FI_EINVAL, "that direction already has a queue")
    }

    /// Returns `flags` as kinds of operation, if they can be counted and have no counter yet.
    fn uncounted(&self, flags: u64) -> Result<Flags> {
        check_flags(flags, efa_core::Cntr::KINDS.bits())?;
        let taken =
            self.hw_cntrs.iter().fold(self.cntr_flags(), |all, (_, kinds)| all | kinds.bits());
        require(flags & taken == 0, FI_EINVAL, "a counter has these flags already")?;
        Ok(Flags::from_bits_retain(flags))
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
        } else if let Some(cntr) = other.downcast::<HwCntr>() {
            self.check_domain(&cntr.domain)?;
            let kinds = bound.uncounted(flags)?;
            bound.hw_cntrs.push((cntr, kinds));
            Ok(())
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

        let sides = [(FI_SEND, &mut bound.tx_cq, &self.tx), (FI_RECV, &mut bound.rx_cq, &self.rx)];
        for (_, slot, op_flags) in sides.into_iter().filter(|(side, ..)| flags & side != 0) {
            *slot = Some(cq.clone());
            if flags & FI_SELECTIVE_COMPLETION == 0 {
                op_flags.force_completions();
            }
        }
        Ok(())
    }

    /// Binds a counter. With no flags it counts nothing, and only progresses the endpoint.
    fn bind_cntr(&self, bound: &mut BoundObjects, cntr: Arc<Cntr>, flags: u64) -> Result {
        self.check_domain(&cntr.domain)?;

        let kinds = bound.uncounted(flags)?;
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
