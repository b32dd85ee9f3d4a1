//! The task that drives an endpoint.

use std::sync::Weak;

use efa_os::wait::Readiness;

use super::Driven;
use super::hub::Hub;
use crate::Waiter;

/// It does not keep the endpoint open.
pub(super) struct Task<E: Driven>(pub(super) Weak<Hub<E>>);

impl<E: Driven> Task<E> {
    /// It keeps the waiter, whose last ring would otherwise go with its bell.
    pub(super) async fn run(self, readiness: Readiness, _waiter: Waiter) {
        while let Some(may_sleep) = self.0.upgrade().map(|hub| hub.turn()) {
            if may_sleep && readiness.wait().await.is_err() {
                return;
            }
            // Even after a wait, which need not have let other tasks run.
            tokio::task::yield_now().await;
        }
    }
}

impl<E: Driven> Drop for Task<E> {
    fn drop(&mut self) {
        self.0.upgrade().into_iter().for_each(|hub| hub.stop());
    }
}
