//! What an endpoint still owes when it closes.

use std::time::Duration;

use efa_core::internal::Linger;
use efa_core::{Error, Fault};
use efa_device::Reader;

use super::Engine;
use crate::peer::{Control, PeerId};
use crate::request::Owner;
use crate::txe::{Stage, Txe};
use crate::wire::{AtomicKind, Body, Header, Rta, Rtm, Transfer, WriteTransfer};

impl Engine {
    /// How long closing may wait without progress, and how much is left to deliver. `None` if nothing.
    pub(crate) fn debt(&self) -> Option<(Duration, usize)> {
        let debts = self.debts().map(|(_, linger, size)| (linger.limit(&self.settings), size));
        debts.reduce(|(limit, total), (other, size)| (limit.max(other), total.saturating_add(size)))
    }

    /// Why an operation whose success is never reported has not reached its peer, unless the caller
    /// has read that already.
    pub(crate) fn linger_result(&self) -> Result<(), Error> {
        let is_unreported = |txe: &Txe| is_undelivered(txe) && txe.report.is_unreported();
        let waiting = self.txes.iter().find(|(_, txe)| is_unreported(txe)).map(|(_, txe)| txe.peer);
        let posted = || self.debts().find(|debt| debt.1 == Linger::Unsignaled).map(|debt| debt.0);
        let undelivered = waiting
            .or_else(posted)
            .map(|id| self.peer_error(id, Fault::RNR, Some(Linger::UNDELIVERED)));
        self.completions.linger_result(undelivered)
    }

    /// Each thing that is owed: to whom, how patiently, and its size.
    fn debts(&self) -> impl Iterator<Item = (PeerId, Linger, usize)> {
        let txes = self.txes.iter().filter(|(_, txe)| is_undelivered(txe)).map(|(_, txe)| {
            let linger = match txe.stage {
                _ if !txe.report.is_unreported() => Linger::Signaled,
                // A live peer may never post its receive.
                Stage::AwaitingCts => Linger::Awaited,
                _ if txe.awaits_eor => Linger::Awaited,
                _ => Linger::Unsignaled,
            };
            (txe.peer, linger, txe.len - txe.sent + 2)
        });
        let requests = self.requests.iter().filter_map(|(_, request)| {
            let linger = match request.owner {
                Owner::Whole(report, _) if report.is_unreported() => Linger::Unsignaled,
                Owner::Whole(..) | Owner::Txe(_) => Linger::Signaled,
                Owner::Answer | Owner::Abort => Linger::Awaited,
                _ => return None,
            };
            Some((request.peer, linger, 1))
        });
        let is_awaited = |control: &Control| {
            matches!(
                control,
                Control::Receipt(_) | Control::Eor(_) | Control::AtomRsp(..) | Control::Error(..)
            )
        };
        let queued = self.peers.iter().filter(move |(_, peer)| peer.control.iter().any(is_awaited));
        txes.chain(requests).chain(queued.map(|(id, _)| (id, Linger::Awaited, 2)))
    }

    /// A packet went into the ring of a peer that may have been dead by then, and was never read.
    #[cold]
    pub(super) fn on_unread(&mut self, id: PeerId, mut packet: Reader<'_>) {
        let was_reported_done = match Header::parse(&mut packet).map(|header| header.body) {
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
        if was_reported_done {
            let error = self.peer_error(id, Fault::RESET, Some(Linger::UNREAD));
            self.completions.record_lost(error);
        }
    }
}

/// Whether it is the caller's, and some of its bytes are not yet with its peer.
fn is_undelivered(txe: &Txe) -> bool {
    let has_more = txe.stage != Stage::Sent || txe.awaits_eor || txe.owes_confirm;
    !txe.is_response() && !txe.op.fetches() && txe.error.is_none() && (has_more || txe.requests > 0)
}
