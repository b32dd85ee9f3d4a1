//! `fi_enable`: opens the raw endpoint, attaches it to its queues and counters, and installs the
//! data path's ops tables.

use efa_core::{Av, RawDirectEp};
use efa_ext::LentEp;
use efa_rdm::RawEp;

use super::options::Options;
use super::post::RawOps;
use super::{Ep, Setup, atomic, msg, rma, tagged};
use crate::abi::*;
use crate::boundary::{Result, c_call, fail};
use crate::cq::BoundEp;
use crate::ep_type::{EpType, RdmOrDirect, either};
use crate::gda_cq::GdaCq;
use crate::lock::lock;
use crate::object::Ref;

const REJECT: Slot = table!(@slot reject_post);

impl Ep {
    pub(super) fn enable(this: Ref<Self>) -> Result {
        let setup = &mut *lock(&this.setup);
        if setup.is_enabled() {
            return Ok(());
        }
        let Setup { caps, options, bound, .. } = &mut *setup;
        let av = &bound.av()?.core;
        bound.check(*caps)?;
        if let Some((tx, rx)) = bound.gda_cqs() {
            setup.gda = Some(this.enable_gda(av, options, tx, rx)?);
            return Ok(());
        }
        let may_sleep = bound.progress_sets().iter().any(|(set, _)| set.wait.waiter().is_some());
        let mut raw = if this.domain.ep_type == EpType::Rdm {
            let mut raw = RawEp::open(av, &options.rdm_attr(may_sleep).cq_size(bound.cq_size()))?;
            raw.set_min_multi_recv(options.min_multi_recv());
            RdmOrDirect::Rdm(raw)
        } else {
            let attr = options.direct_attr(this.domain.ep_type, may_sleep).cq_size(bound.cq_size());
            RdmOrDirect::Direct(RawDirectEp::open(av, &attr)?)
        };
        for (cntr, kinds) in bound.cntrs.iter().filter(|(_, kinds)| !kinds.is_empty()) {
            either!(&mut raw, |raw| raw.bind_cntr(&cntr.core, *kinds))?;
        }
        bound.eq = bound.eq.take().or_else(|| this.domain.default_eq());
        if let Some(eq) = &bound.eq {
            either!(&mut raw, |raw| raw.bind_eq(&eq.core, eq.attach(this.as_any())));
        }
        either!(raw, |raw| this.attach(setup, raw));
        Ok(())
    }

    fn attach<R: RawOps>(&self, Setup { bound, bindings, .. }: &mut Setup, raw: R) {
        let slot = R::slot(&self.raw).expect("the slot and the endpoint have the domain's type");
        // SAFETY: this call locks, and no call can skip the lock until the tables are installed.
        unsafe { slot.with(true, |slot| *slot = Some(raw)) };
        let sets = bound.progress_sets();
        let locked = self.domain.needs_ep_lock(sets.len());
        for (set, side) in sets {
            // SAFETY: the slot is filled and is never emptied, `close` detaches the endpoint before
            // it is freed, and `locked` follows the threading model.
            bindings.push(set.attach(unsafe { BoundEp::new(slot, locked) }, side));
        }
        let install = if locked { Self::install::<R, true> } else { Self::install::<R, false> };
        install(self, bound.directions());
    }

    /// Installs the tables for the `directions` whose operations can complete.
    fn install<R: RawOps, const LOCKED: bool>(&self, directions: u64) {
        self.base.msg.set(msg::ops::<R, LOCKED>(directions));
        self.base.rma.set(rma::ops::<R, LOCKED>(directions));
        if self.domain.ep_type == EpType::Rdm {
            self.base.tagged.set(tagged::ops::<RawEp, LOCKED>(directions));
            self.base.atomic.set(atomic::ops::<RawEp, LOCKED>(directions));
        }
    }

    /// Opens a GPUDirect Async queue pair, on which the application posts by itself.
    fn enable_gda(&self, av: &Av, options: &Options, tx: &GdaCq, rx: &GdaCq) -> Result<LentEp> {
        let gda = LentEp::open(av, &tx.core, &rx.core, &options.gda_attr())?;
        self.base.msg.set(const { &fi_ops_msg::filled(REJECT) });
        self.base.rma.set(const { &fi_ops_rma::filled(REJECT) });
        Ok(gda)
    }

    /// Runs `action` on the GPUDirect Async queue pair, if the endpoint has one.
    pub fn with_gda<R>(&self, action: impl FnOnce(&LentEp) -> R) -> Option<R> {
        lock(&self.setup).gda.as_ref().map(action)
    }
}

extern "C" fn reject_post() -> isize {
    const WHY: &str = "an endpoint on queues from cq_open_ext takes work requests only through its \
                       work queues, which query_qp_wqs returns";
    c_call(|| Err(fail(FI_EOPNOTSUPP, WHY)))
}
