//! How a completion queue or a counter reaches an endpoint.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::time::Duration;

use efa_core::internal::Notifier;
use efa_ext::{CqEntry, CqSource, Side, WaitHandle};

use super::{Ep, Raw};
use crate::object::Ref;

/// An enabled endpoint. It holds no reference, so that the endpoint can be closed.
pub struct Handle<R> {
    ep: Ref<Ep>,
    locked: bool,
    kind: PhantomData<R>,
}

impl<R: Raw> Handle<R> {
    /// # Safety
    /// While the handle exists, `ep`, `R` and `locked` are as [`Ep::with_enabled`] needs them.
    pub(super) unsafe fn new(ep: Ref<Ep>, locked: bool) -> Self {
        Self { ep, locked, kind: PhantomData }
    }

    #[inline(always)]
    fn with<T>(&self, action: impl FnOnce(&mut R) -> T) -> T {
        // SAFETY: by `new`.
        unsafe { self.ep.with_enabled(self.locked, action) }
    }
}

impl<R: Raw> CqSource for Handle<R> {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        self.with(
            #[inline(always)]
            |raw| raw.drain(side, max, take),
        );
    }

    fn arm(&mut self, side: Side, bell: &Notifier) -> Duration {
        self.with(|raw| raw.arm(side, bell))
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.with(|raw| raw.wait_handles(each));
    }
}
