//! How a completion queue reaches an endpoint.

use std::ops::ControlFlow;
use std::time::Duration;

use efa_ext::{Bell, CqEntry, CqSource, Side, WaitHandle};

use super::Ep;
use crate::object::Ref;

/// An enabled endpoint. It holds no reference, so that the endpoint can be closed.
pub struct Handle {
    ep: Ref<Ep>,
    locked: bool,
}

impl Handle {
    /// # Safety
    /// While the handle exists, `ep` and `locked` are as [`Ep::with_enabled`] needs them.
    pub(super) unsafe fn new(ep: Ref<Ep>, locked: bool) -> Self {
        Self { ep, locked }
    }
}

impl CqSource for Handle {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        // SAFETY: by `new`.
        unsafe {
            self.ep.with_enabled(
                self.locked,
                #[inline(always)]
                |raw| raw.drain(side, max, take),
            );
        }
    }

    fn arm(&mut self, side: Side, bell: &Bell) -> Duration {
        // SAFETY: by `new`.
        unsafe { self.ep.with_enabled(self.locked, |raw| raw.arm(side, bell)) }
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        // SAFETY: by `new`.
        unsafe { self.ep.with_enabled(self.locked, |raw| raw.wait_handles(each)) }
    }
}
