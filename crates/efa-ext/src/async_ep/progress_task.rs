//! The tokio task that progresses an endpoint.

use std::sync::Weak;

use efa_os::wait::Readiness;

use super::Driven;
use super::shared::Shared;
use crate::Waiter;

/// The task's state. The reference is weak, so that the task does not keep the endpoint open.
pub(super) struct ProgressTask<E: Driven>(pub(super) Weak<Shared<E>>);

impl<E: Driven> ProgressTask<E> {
    /// Runs until the endpoint closes. `_waiter` keeps the notifier open for the last wake-up.
    pub(super) async fn run(self, readiness: Readiness, _waiter: Waiter) {
        while let Some(may_sleep) = self.0.upgrade().map(|shared| shared.progress()) {
            if may_sleep && readiness.wait().await.is_err() {
                return;
            }
            // Yields even after a wait, which may have returned without letting other tasks run.
            tokio::task::yield_now().await;
        }
    }
}

impl<E: Driven> Drop for ProgressTask<E> {
    fn drop(&mut self) {
        self.0.upgrade().into_iter().for_each(|shared| shared.stop());
    }
}
