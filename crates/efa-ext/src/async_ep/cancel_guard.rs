//! Cancellation safety: a future that is dropped loses no message and no counted write.

use super::Driven;
use super::shared::{PendingOp, Shared};
use crate::{Completion, Match};

#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Message(Match),
    Writes { immediate: u64, count: u64 },
}

pub(super) struct CancelGuard<'a, E: Driven> {
    shared: &'a Shared<E>,
    /// The operation, until its completion has been taken.
    op: Option<PendingOp>,
    awaited: Awaited,
}

impl<'a, E: Driven> CancelGuard<'a, E> {
    pub(super) fn construct(shared: &'a Shared<E>, op: PendingOp, awaited: Awaited) -> Self {
        Self { shared, op: Some(op), awaited }
    }

    pub(super) async fn completion(mut self) -> Completion {
        let done = self
            .op
            .as_mut()
            .expect("the operation is taken only after this await")
            .completion()
            .await;
        if let (Some(op), Awaited::Writes { .. }) = (self.op.take(), self.awaited) {
            self.shared.lock().take_met(&op);
        }
        done
    }
}

impl<E: Driven> Drop for CancelGuard<'_, E> {
    fn drop(&mut self) {
        let Some(mut op) = self.op.take() else { return };
        let mut state = self.shared.lock();
        let is_undelivered = op.reply.is_empty();
        if is_undelivered && state.endpoint().cancel(op.context) {
            return;
        }
        match self.awaited {
            Awaited::Message(wanted) => {
                state.keep_dropped(wanted, op);
                // Another receive may be waiting for room in the queue.
                self.shared.wake();
            }
            Awaited::Writes { immediate, count } => {
                op.reply.close();
                if is_undelivered || state.take_met(&op) {
                    state.endpoint().add_landed(immediate, count);
                }
            }
        }
    }
}
