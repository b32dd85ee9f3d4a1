//! `fi_enable`: opens the raw endpoint, attaches it to its queues and counters, and installs the
//! data path's ops tables.

use efa_core::RawDirectEp;
use efa_rdm::RawEp;

use super::post::RawOps;
use super::{Ep, Setup, atomic, msg, rma, tagged};

use crate::boundary::Result;
use crate::cq::BoundEp;
use crate::ep_type::{EpType, RdmOrDirect, either};

use crate::lock::lock;
use crate::object::Ref;

impl Ep {
    pub(super) fn enable(this: Ref<Self>) -> Result {
        let setup = &mut *lock(&this.setup);
        if setup.is_enabled() {
            return Ok(());
        }
        let Setup { caps, options, bound, .. } = &mut *setup;
        let av = &bound.av()?.core;
        bound.check(*caps)?;

        let may_sleep = bound.progress_sets().iter().any(|(set, _)| set.wait.waiter().is_some());
        let mut raw = if this.domain.ep_type == EpType::Rdm {
            let mut raw = RawEp::open(av, &options.rdm_attr(may_sleep).cq_size(bound.cq_size()))?;
            raw.set_min_multi_recv(options.min_multi_recv());
            RdmOrDirect::Rdm(raw)
        } else {
            let attr = options.direct_attr(&this.domain, may_sleep).cq_size(bound.cq_size());
            RdmOrDirect::Direct(RawDirectEp::open_with(av, &attr, &bound.direct_queues(&attr)?)?)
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
}
