//! What a completion queue and a counter have in common: endpoints to progress, and a wait object.

use std::time::Duration;

use efa_core::internal::Notifier;
use efa_core::{Binding, Side};

use super::read::{AnyCq, BoundEp, CqOf, Pollable};
use crate::ep_type::{EpType, RdmOrDirect, either};
use crate::lock::OptionalLock;
use crate::wait::Wait;

/// The enabled endpoints that are bound to one completion queue or counter.
pub struct ProgressSet {
    /// Lock order: this lock is taken before any endpoint's.
    pub(super) core: OptionalLock<AnyCq>,
    pub wait: Wait,
}

impl ProgressSet {
    pub fn new(ep_type: EpType, wait: Wait) -> Self {
        let waiter = wait.waiter();
        let core = match ep_type {
            EpType::Rdm => RdmOrDirect::Rdm(waiter.map_or_else(CqOf::open, CqOf::open_with)),
            _ => RdmOrDirect::Direct(waiter.map_or_else(CqOf::open, CqOf::open_with)),
        };
        Self { core: OptionalLock::new(core), wait }
    }

    /// Adds an endpoint of the same domain, and reports the completions of its `side` from now on.
    pub fn attach<R: Pollable>(&self, ep: BoundEp<R>, side: Side) -> Binding {
        self.with(|core| R::cq(core).expect("a domain has one endpoint type").bind(ep, side))
    }

    /// Removes an endpoint. The completions that it already has can still be read.
    pub fn detach(&self, binding: Binding) {
        self.with(|core| either!(core, |core| _ = core.unbind(binding)));
    }

    /// Arms the endpoints, and returns how long a thread may sleep before one needs progress.
    pub fn arm(&self, notifier: &Notifier) -> Duration {
        self.with(|core| either!(core, |core| core.arm(notifier)))
    }

    /// Runs `action` on the queue, under the lock. It serves every call but `fi_cq_read`.
    pub fn with<T>(&self, action: impl FnOnce(&mut AnyCq) -> T) -> T {
        // SAFETY: this call locks, and a read skips the lock only under a threading model in which
        // the application serializes it with this call.
        unsafe { self.core.with(true, action) }
    }
}
