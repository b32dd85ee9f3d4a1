//! A *batch* is RDMA requests between one local and one remote region, with one record and one
//! completion for them all. Pages then cost little more than their WQEs and CQEs.

use efa_core::{Error, Flags};

use crate::base_ep::BaseEp;
use crate::pool::Id;
use crate::tx::Tx;
use crate::work_request::{Owner, WorkRequest};

/// What a batch waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub(crate) context: usize,
    /// How many of its requests have not completed.
    pub(crate) left: u32,
    pub(crate) is_read: bool,
}

/// Handles the CQE of one request of the batch `id`. The batch completes with its first error.
pub(crate) fn on_completion(
    (tx, ep): (&mut Tx, &mut BaseEp),
    id: Id<WorkRequest>,
    error: Option<Error>,
) {
    let Some(WorkRequest { owner: Owner::Batch(batch), .. }) = tx.wrs.get_mut(id) else {
        return;
    };
    if let Some(error) = error {
        tx.batch_errors.entry(id.to_wire()).or_insert(error);
    }
    batch.left -= 1;
    if batch.left == 0 {
        let kind = if batch.is_read { Flags::READ } else { Flags::WRITE };
        let (flags, error) =
            (Flags::RMA | Flags::COMPLETION | kind, tx.batch_errors.remove(&id.to_wire()));
        ep.completions.finish_op(batch.context, flags, error);
        tx.wrs.release(id);
    }
}
