//! The general path of a CQE: ends a work request, and handles its errors.

use efa_core::{Error, Fault};
use efa_device::Reader;

use crate::base_ep::{BaseEp, fault_of};
use crate::engine::Engine;
use crate::hmem::local_read;
use crate::peer::{Initiator, PeerId, State};
use crate::pool::Id;
use crate::proto::peer_error::PendingPeerError;
use crate::proto::{batch, long_read, peer_error};
use crate::recovery::resync;
use crate::scheduler::control::Control;
use crate::tx::Txe;
use crate::work_request::{Opcode, Owner, WorkRequest};

impl Engine {
    /// Releases a work request, and tells its owner how it ended.
    #[inline(never)]
    pub(crate) fn complete_wr(&mut self, id: Id<WorkRequest>, error: Option<Error>) {
        let Self { ep, tx, rx, .. } = self;
        if let Some(WorkRequest { owner: Owner::Batch(_), .. }) = tx.wrs.get_mut(id) {
            return batch::on_completion((tx, ep), id, error);
        }
        let Some(WorkRequest { peer, owner, rnr_copy, .. }) = tx.wrs.release(id) else { return };
        match error {
            // A local read says nothing about the peer.
            None if matches!(owner, Owner::LocalRead(..)) => {}
            None => ep.peers[peer].backoff.reset(),
            Some(_) => tx.rnr_pkes.release(rnr_copy, |_, _| {}),
        }
        match (owner, error) {
            (Owner::Operation(info, msg_id), error) => {
                if let (Some(msg_id), Some(error)) = (msg_id, &error) {
                    peer_error::send(ep, peer, PendingPeerError::skip(msg_id, error.clone()));
                }
                info.complete(error, &mut ep.completions);
            }
            (Owner::Txe(id), error) => {
                let Some(txe) = tx.txes.get_mut(id) else { return };
                txe.posted_wrs -= 1;
                txe.has_arrived |= error.is_none();
                match error {
                    Some(error) => tx.abort(ep, id, error),
                    None => tx.try_complete(ep, id),
                }
            }
            (Owner::LongRead(rxe), _) => long_read::on_read_completion(rx, ep, rxe, Ok(())),
            (Owner::LocalRead(slot, waiter), _) => {
                local_read::on_completion(self, slot, waiter, Ok(()))
            }
            (Owner::Rxe(rxe), Some(error)) => rx.fail(ep, rxe, &error),
            (Owner::Probe, _) => ep.peers[peer].end_probe(),
            (Owner::Resync, _) => resync::on_delivered(ep, peer),
            (
                Owner::Batch(_)
                | Owner::Rxe(_)
                | Owner::Response
                | Owner::Abort
                | Owner::Query
                | Owner::Handshake,
                _,
            ) => {}
        }
    }

    /// Handles an error CQE. After RNR, `unsent` holds the bytes that were copied into the request.
    #[cold]
    pub(super) fn on_wr_error(&mut self, id: Id<WorkRequest>, fault: Fault, unsent: Reader<'_>) {
        let Self { ep, tx, rx, .. } = self;
        let Some(wr) = tx.wrs.get_mut(id) else { return };
        let WorkRequest { peer, owner, opcode, .. } = *wr;
        ep.traffic.refused_packets += u64::from(fault == Fault::RNR);
        let can_fail_alone = match owner {
            Owner::LongRead(rxe) => {
                tx.wrs.release(id);
                return long_read::on_read_completion(rx, ep, rxe, Err(fault));
            }
            Owner::LocalRead(slot, waiter) => {
                tx.wrs.release(id);
                return local_read::on_completion(self, slot, waiter, Err(fault));
            }
            Owner::Probe | Owner::Resync => {
                tx.wrs.release(id);
                return self.on_probe_error(peer, matches!(owner, Owner::Resync), fault);
            }
            Owner::Operation(..) | Owner::Batch(_) => true,
            // Once the peer may be reading a buffer, the send must not return it.
            Owner::Txe(txe) => tx.txes.get(txe).is_some_and(|txe| {
                !txe.is_response()
                    && (txe.read_source.is_none() || (txe.sent == 0 && txe.awaits_eor))
            }),
            _ => false,
        };
        // A batch has no record of the request, to post it again.
        let reports_rnr = ep.reports_rnr || matches!(owner, Owner::Batch(_));
        if fault == Fault::RNR && !(reports_rnr && can_fail_alone) {
            tx.rnr_pkes.alloc(&mut wr.rnr_copy, 0, unsent);
            ep.peers[peer].backoff.start();
            ep.peers.queue_control(peer, Control::Repost(id));
            resync::retry(&mut ep.peers, peer);
            return tx.fail_sends_behind_rnr(ep, peer);
        }
        let error = path_error(ep, peer, fault);
        // A region that closes under a response fails only the peer's read of it.
        let is_closed_region = fault == Fault::BAD_LOCAL_KEY
            && matches!(owner, Owner::Txe(id) if tx.txes.get(id).is_some_and(Txe::is_response));
        if !(is_closed_region || (can_fail_alone && affects_one_request(fault, opcode))) {
            ep.peers[peer].epochs.has_lost_theirs |=
                tx.initiator_of(owner) == Some(Initiator::Remote);
            resync::on_path_error(self, peer, error.clone());
        }
        self.complete_wr(id, Some(error));
    }

    fn on_probe_error(&mut self, peer: PeerId, is_resync: bool, fault: Fault) {
        self.ep.peers[peer].end_probe();
        match fault {
            // RNR shows that the peer is there, and only busy.
            Fault::RNR if is_resync => resync::on_rnr(&mut self.ep.peers, peer),
            Fault::RNR => {}
            _ => resync::on_unreachable(self, peer, path_error(&self.ep, peer, fault)),
        }
    }
}

/// Reports a timeout as "unreachable" if the peer has never answered, since the likely cause differs.
fn path_error(ep: &BaseEp, id: PeerId, fault: Fault) -> Error {
    let has_never_answered = match &ep.peers[id].state {
        State::Unknown => true,
        State::Unresponsive(resync) => {
            ep.peers[id].features().is_none() && fault_of(&resync.error) == Fault::UNREACHABLE
        }
        _ => false,
    };
    let is_unreachable = fault == Fault::UNRESPONSIVE && has_never_answered;
    ep.error(id, if is_unreachable { Fault::UNREACHABLE } else { fault }, None)
}

/// Whether `fault` is about one request, and says nothing about the peer or the path to it.
fn affects_one_request(fault: Fault, opcode: Opcode) -> bool {
    match fault {
        Fault::BAD_LOCAL_KEY | Fault::TOO_LONG | Fault::TOO_LONG_FOR_PEER | Fault::RNR => true,
        Fault::BAD_REMOTE_KEY
        | Fault::UNKNOWN_TO_PEER
        | Fault::FEATURE_MISMATCH
        | Fault::UNSUPPORTED => !matches!(opcode, Opcode::Send { .. }),
        _ => false,
    }
}
