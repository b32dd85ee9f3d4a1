//! What an endpoint is bound to.

use std::sync::Arc;

use efa_ext::Side;

use super::Ep;
use crate::abi::*;
use crate::av::Av;
use crate::cq::Cq;
use crate::domain::Domain;
use crate::eq::Eq;
use crate::errno::{Result, check_flags, fail, require};
use crate::object::AnyRef;

#[derive(Default)]
pub struct Bound {
    av: Option<Arc<Av>>,
    tx_cq: Option<Arc<Cq>>,
    rx_cq: Option<Arc<Cq>>,
    eq: Option<Arc<Eq>>,
}

impl Bound {
    pub fn av(&self) -> Result<&Av> {
        self.av.as_deref().ok_or_else(|| fail(FI_ENOAV, "the endpoint has no address vector"))
    }

    /// Those of `FI_SEND` and `FI_RECV` that have a completion queue.
    pub fn directions(&self) -> u64 {
        self.tx_cq.as_ref().map_or(0, |_| FI_SEND) | self.rx_cq.as_ref().map_or(0, |_| FI_RECV)
    }

    /// Each queue once, with what it reports. Every direction in `caps` needs one.
    pub fn cqs(&self, caps: u64) -> Result<Vec<(Arc<Cq>, Side)>> {
        let missing = caps & !self.directions();
        require(missing & FI_SEND == 0, FI_ENOCQ, "the endpoint has no queue for its sends")?;
        require(missing & FI_RECV == 0, FI_ENOCQ, "the endpoint has no queue for its receives")?;
        Ok(match (self.tx_cq.clone(), self.rx_cq.clone()) {
            (Some(tx), Some(rx)) if Arc::ptr_eq(&tx, &rx) => vec![(tx, Side::Both)],
            (tx, rx) => tx.zip(Some(Side::Tx)).into_iter().chain(rx.zip(Some(Side::Rx))).collect(),
        })
    }
}

impl Ep {
    pub(super) fn bind_any(&self, bound: &mut Bound, other: AnyRef, flags: u64) -> Result {
        if let Some(cq) = other.downcast::<Cq>() {
            self.bind_cq(bound, &cq, flags)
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
            Err(fail(FI_EINVAL, "an endpoint binds this provider's address vectors and queues"))
        }
    }

    fn bind_cq(&self, bound: &mut Bound, cq: &Arc<Cq>, flags: u64) -> Result {
        self.check_domain(&cq.domain)?;
        check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)?;
        require(flags & (FI_SEND | FI_RECV) != 0, FI_EBADFLAGS, "give FI_TRANSMIT or FI_RECV")?;
        require(flags & bound.directions() == 0, FI_EINVAL, "that direction already has a queue")?;
        let sides = [(FI_SEND, &mut bound.tx_cq, &self.tx), (FI_RECV, &mut bound.rx_cq, &self.rx)];
        for (_, slot, op_flags) in sides.into_iter().filter(|(side, ..)| flags & side != 0) {
            *slot = Some(cq.clone());
            if flags & FI_SELECTIVE_COMPLETION == 0 {
                op_flags.force_completions();
            }
        }
        Ok(())
    }

    fn check_domain(&self, domain: &Arc<Domain>) -> Result {
        require(Arc::ptr_eq(domain, &self.domain), FI_EDOMAIN, "the object is of another domain")
    }
}
