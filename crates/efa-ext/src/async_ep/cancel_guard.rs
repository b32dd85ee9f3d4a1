//! Cancellation safety: a future that is dropped loses no message and no counted write.

use super::Driven;
use super::shared::{PendingOp, Shared};
use crate::{Completion, Match};

#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Message(Match),
    Writes { immediate: u64, count: u64 },
}

struct CancelGuard<'a, E: Driven> {
    shared: &'a Shared<E>,
    /// The operation, until its completion has been taken.
    op: Option<PendingOp>,
    awaited: Awaited,
}

/// Waits for `op`. If the future is dropped, `op` is cancelled, or its result is kept for another.
pub(super) async fn completion(
    shared: &Shared<impl Driven>,
    op: PendingOp,
    awaited: Awaited,
) -> Completion {
    let mut guard = CancelGuard { shared, op: None, awaited };
    let done = guard.op.insert(op).completion().await;
    if let (Some(op), Awaited::Writes { .. }) = (guard.op.take(), awaited) {
        shared.lock().take_completed_wait(&op);
    }
    done
}

impl<E: Driven> Drop for CancelGuard<'_, E> {
    fn drop(&mut self) {
        let Some(mut op) = self.op.take() else { return };
        let mut state = self.shared.lock();
        let is_undelivered = op.reply.is_empty();
        if is_undelivered && either!(state.endpoint(), cancel(op.context)) {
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
                // Adds the writes back to the count. Setting zero would reset the immediate.
                if (is_undelivered || state.take_completed_wait(&op)) && count > 0 {
                    let landed = either!(state.endpoint(), landed(immediate)).saturating_add(count);
                    _ = either!(state.endpoint(), set_landed(immediate, landed));
                }
            }
        }
    }
}
