//! What an endpoint must still deliver when it closes.

use std::time::Duration;

use efa_core::internal::Linger;
use efa_core::{Error, Fault};
use efa_device::Reader;

use crate::engine::Engine;
use crate::peer::PeerId;
use crate::scheduler::control::Control;
use crate::tx::{Stage, Txe};
use crate::wire::{AtomicKind, Body, Header, Rta, Rtm, Transfer, WriteTransfer};
use crate::work_request::Owner;

impl Engine {
    /// Returns how long closing may wait without progress, and a measure of what is left to deliver.
    /// Returns `None` if nothing is left.
    pub(crate) fn left_to_deliver(&self) -> Option<(Duration, usize)> {
        let items =
            self.undelivered().map(|(_, linger, size)| (linger.limit(&self.ep.settings), size));
        items.reduce(|(limit, total), (other, size)| (limit.max(other), total.saturating_add(size)))
    }

    /// Fails if an unsignaled operation has not reached its peer, and no completion has said so.
    pub(crate) fn linger_result(&self) -> Result<(), Error> {
        let is_lost = |txe: &Txe| is_undelivered(txe) && !txe.info.flags.is_signaled();
        let queued = self.tx.txes.iter().find(|(_, txe)| is_lost(txe)).map(|(_, txe)| txe.peer);
        let posted =
            || self.undelivered().find(|item| item.1 == Linger::Unsignaled).map(|item| item.0);
        let error = queued
            .or_else(posted)
            .map(|id| self.ep.error(id, Fault::RNR, Some(Linger::UNDELIVERED)));
        self.ep.completions.linger_result(error)
    }

    /// Returns each undelivered item: its peer, how long closing waits for it, and its size. The sizes
    /// only have to shrink with each step of progress.
    fn undelivered(&self) -> impl Iterator<Item = (PeerId, Linger, usize)> {
        let txes = self.tx.txes.iter().filter(|(_, txe)| is_undelivered(txe)).map(|(_, txe)| {
            let linger = match txe.stage {
                _ if txe.info.flags.is_signaled() => Linger::Signaled,
                // A live peer may never post its receive.
                Stage::AwaitingCts => Linger::Awaited,
                _ if txe.awaits_eor => Linger::Awaited,
                _ => Linger::Unsignaled,
            };
            (txe.peer, linger, txe.len - txe.sent + 2)
        });
        let wrs = self.tx.wrs.iter().filter_map(|(_, wr)| {
            let linger = match wr.owner {
                Owner::Operation(info, _) if !info.flags.is_signaled() => Linger::Unsignaled,
                Owner::Operation(..) | Owner::Batch(_) | Owner::Txe(_) => Linger::Signaled,
                Owner::Response | Owner::Abort | Owner::LocalRead(..) => Linger::Awaited,
                _ => return None,
            };
            Some((wr.peer, linger, 1))
        });
        let is_awaited = |control: &Control| {
            matches!(
                control,
                Control::Receipt(_)
                    | Control::Eor(_)
                    | Control::AtomRsp(..)
                    | Control::PeerError(..)
            )
        };

        // A peer whose resync packet is in flight is not scheduled, but may have responses queued.
        let queued =
            self.ep.peers.iter().filter(move |(_, peer)| peer.control_queue.iter().any(is_awaited));
        let queued = queued.map(|(id, _)| id).chain(self.ep.local_reads.queued().map(|(id, _)| id));
        txes.chain(wrs).chain(queued.map(|id| (id, Linger::Awaited, 2)))
    }

    /// Handles a packet that was still unread in the shared-memory ring of a peer that died. If its
    /// operation was reported as complete, closing reports the loss.
    #[cold]
    pub(super) fn on_unread(&mut self, id: PeerId, mut packet: Reader<'_>) {
        let was_complete = match Header::parse(&mut packet).map(|header| header.body) {
            Ok(Body::Rtm(Rtm { transfer, .. })) => {
                matches!(
                    transfer,
                    Transfer::Eager { receipt: None } | Transfer::Medium { receipt: None, .. }
                )
            }
            Ok(Body::Rtw(rtw)) => {
                !rtw.target.is_empty() && rtw.transfer == WriteTransfer::Eager { receipt: None }
            }
            Ok(Body::Rta(Rta { kind, .. })) => kind == AtomicKind::Write(None),
            _ => false,
        };
        if was_complete {
            let error = self.ep.error(id, Fault::RESET, Some(Linger::UNREAD));
            self.ep.completions.record_lost(error);
        }
    }
}

/// Whether a txe is a local operation with bytes that have not reached its peer.
fn is_undelivered(txe: &Txe) -> bool {
    let has_more = txe.stage != Stage::Sent || txe.awaits_eor || txe.owes_confirm;
    !txe.is_response()
        && !txe.op.fetches()
        && txe.error.is_none()
        && (has_more || txe.posted_wrs > 0)
}
