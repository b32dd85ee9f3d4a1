//! `fi_enable`: opening the raw endpoint, and choosing the tables that fit it.

use efa_ext::{RawDirectEp, RawEp};

use super::{Ep, Handle, Raw, Setup};
use crate::errno::Result;
use crate::guarded::lock;
use crate::kind::Kind;
use crate::object::Ref;

impl Ep {
    pub(super) fn enable(this: Ref<Self>) -> Result {
        let setup = &mut *lock(&this.setup);
        if setup.is_enabled() {
            return Ok(());
        }
        let Setup { caps, options, bound, .. } = &*setup;
        let av = &bound.av()?.core;
        bound.check(*caps)?;
        if let Some((tx, rx)) = bound.lent_cqs() {
            setup.lent = Some(this.lend(setup, tx, rx)?);
            return Ok(());
        }
        let may_sleep = bound.drivers().iter().any(|(driver, _)| driver.wait.waiter().is_some());
        if this.domain.kind != Kind::Rdm {
            let attr = options.direct_attr(this.domain.kind, may_sleep).cq_size(bound.cq_size());
            return Self::start(this, setup, RawDirectEp::open(av, &attr)?);
        }
        let mut raw = RawEp::open(av, &options.rdm_attr(may_sleep).cq_size(bound.cq_size()))?;
        raw.set_min_multi_recv(options.min_multi_recv());
        Self::start(this, setup, raw)
    }

    fn start<R: Raw>(this: Ref<Self>, setup: &mut Setup, mut raw: R) -> Result {
        let Setup { bound, bindings, .. } = setup;
        for (cntr, kinds) in bound.cntrs.iter().filter(|(_, kinds)| !kinds.is_empty()) {
            raw.bind_cntr(&cntr.core, *kinds)?;
        }
        bound.eq = bound.eq.take().or_else(|| this.domain.default_eq());
        if let Some(eq) = &bound.eq {
            raw.bind_eq(&eq.core, eq.attach(this.erase()));
        }
        // SAFETY: nothing skips the lock before the endpoint is enabled.
        unsafe { this.raw.with(true, |slot| *slot = Some(raw.into_any())) };
        let drivers = bound.drivers();
        let locked = this.domain.shares_eps(drivers.len());
        for (driver, side) in drivers {
            // SAFETY: it is enabled, its tables have the same `R` and lock, and `close` detaches it.
            bindings.push(driver.attach(unsafe { Handle::<R>::new(this, locked) }, side));
        }
        let activate = if locked { R::activate::<true> } else { R::activate::<false> };
        activate(&this.head, bound.directions());
        Ok(())
    }
}
