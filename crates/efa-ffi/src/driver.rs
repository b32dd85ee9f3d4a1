//! What a completion queue and a counter have in common: endpoints to drive, and a wait object.

use std::time::Duration;

use efa_core::internal::Notifier;
use efa_ext::{Binding, RawDirectEp, RawEp, Side};

use crate::ep::{ByKind, Handle, Raw, either};
use crate::guarded::Guarded;
use crate::kind::Kind;
use crate::wait::Wait;

pub type CqOf<R> = efa_ext::Cq<Handle<R>>;
pub type AnyCq = ByKind<CqOf<RawEp>, CqOf<RawDirectEp>>;

pub struct Driver {
    /// Locked before any endpoint is.
    core: Guarded<AnyCq>,
    pub wait: Wait,
}

impl Driver {
    pub fn new(kind: Kind, wait: Wait) -> Self {
        fn cq<R: Raw>(wait: &Wait) -> CqOf<R> {
            wait.waiter().map_or_else(CqOf::open, CqOf::open_with)
        }
        let core = match kind {
            Kind::Rdm => ByKind::Rdm(cq(&wait)),
            Kind::Direct | Kind::Dgram => ByKind::Direct(cq(&wait)),
        };
        Self { core: Guarded::new(core), wait }
    }

    /// Starts to drive an endpoint of its domain, and to report one side of it.
    pub fn attach<R: Raw>(&self, ep: Handle<R>, side: Side) -> Binding {
        self.with(|core| R::cq(core).expect("a domain has one kind of endpoint").bind(ep, side))
    }

    /// Forgets an endpoint, but for what it has completed.
    pub fn detach(&self, binding: Binding) {
        self.with(|core| either!(core, |core| _ = core.unbind(binding)));
    }

    /// How long a thread may sleep without holding up an endpoint or missing a completion.
    pub fn arm(&self, bell: &Notifier) -> Duration {
        self.with(|core| either!(core, |core| core.arm(bell)))
    }

    /// For calls in which a lock and a branch do not matter.
    pub fn with<T>(&self, action: impl FnOnce(&mut AnyCq) -> T) -> T {
        // SAFETY: reads skip the lock only where the threading model keeps other calls away.
        unsafe { self.core.with(true, action) }
    }

    /// # Safety
    /// `R` is the domain's kind. Without `locked`, the threading model keeps other threads out.
    #[inline(always)]
    pub unsafe fn with_known<R: Raw, T>(
        &self,
        locked: bool,
        action: impl FnOnce(&mut CqOf<R>) -> T,
    ) -> T {
        // SAFETY: by the caller.
        unsafe {
            self.core.with(
                locked,
                #[inline(always)]
                |core| action(R::cq(core).unwrap_unchecked()),
            )
        }
    }
}
