//! How requests and operations end.

use std::collections::VecDeque;

use efa_core::{Error, Fault, Flags};
use efa_device::Reader;

use super::Engine;
use super::failure::fault_of;
use crate::peer::{Control, Initiator, Liveness, PeerId, State};
use crate::pool::Id;
use crate::request::{Owner, Request, Work};
use crate::txe::{Op, Txe};

impl Engine {
    #[inline(always)]
    pub(super) fn on_completion(
        &mut self,
        id: Id<Request>,
        result: Result<(), Fault>,
        unsent: Reader<'_>,
    ) {
        match result {
            Ok(()) => match self.requests.get_mut(id) {
                Some(&mut Request { peer, owner: Owner::Whole(report, _), .. }) => {
                    self.requests.release(id);
                    if self.traffic.refused_packets > 0 {
                        self.peers[peer].backoff.note_success();
                    }
                    report.complete(None, &mut self.completions);
                }
                _ => self.end_request(id, None),
            },
            Err(fault) => self.on_fault(id, fault, unsent),
        }
    }

    #[cold]
    fn on_fault(&mut self, id: Id<Request>, fault: Fault, unsent: Reader<'_>) {
        let Some(request) = self.requests.get_mut(id) else { return };
        let Request { peer, owner, work, .. } = *request;
        self.traffic.refused_packets += u64::from(fault == Fault::RNR);
        let is_callers = match owner {
            Owner::Read(rxe) => {
                self.requests.release(id);
                return self.on_read_done(rxe, Err(fault));
            }
            Owner::Probe | Owner::Resync => {
                self.requests.release(id);
                return self.on_probe_fault(peer, matches!(owner, Owner::Resync), fault);
            }
            Owner::Whole(..) => true,
            // Once a peer may be fetching a buffer, its send cannot end alone.
            Owner::Txe(txe) => self.txes.get_mut(txe).is_some_and(|txe| {
                !txe.is_response() && (txe.offer.is_none() || (txe.sent == 0 && txe.awaits_eor))
            }),
            _ => false,
        };
        if fault == Fault::RNR && !(self.reports_rnr && is_callers) {
            self.unsent.alloc(&mut request.refused, 0, unsent);
            self.peers.wake(peer).backoff.note_refusal();
            self.peers[peer].control.push_back(Control::Resend(id));
            self.resync_again(peer);
            return self.report_long_rnr(peer);
        }
        let error = self.path_error(peer, fault);
        if !(is_callers && spares_others(fault, work)) {
            let is_theirs = self.initiator_of_request(owner) == Some(Initiator::Remote);
            self.peers[peer].epochs.has_lost_theirs |= is_theirs;
            self.on_path_fault(peer, error.clone());
        }
        self.end_request(id, Some(error));
    }

    fn on_probe_fault(&mut self, peer: PeerId, is_resync: bool, fault: Fault) {
        self.end_probe(peer);
        match fault {
            // A peer with no receive posted is there, and only busy.
            Fault::RNR if is_resync => self.on_resync_refused(peer),
            Fault::RNR => {}
            _ => self.give_up(peer, self.path_error(peer, fault)),
        }
    }

    fn end_probe(&mut self, peer: PeerId) {
        if self.peers[peer].liveness == Liveness::Probed {
            self.peers[peer].liveness = Liveness::Silent;
        }
    }

    /// A timeout has another likely cause if the peer has never answered.
    fn path_error(&self, id: PeerId, fault: Fault) -> Error {
        let is_stranger = match &self.peers[id].state {
            State::Unknown => true,
            State::Unresponsive(resync) => {
                self.peers[id].features().is_none() && fault_of(&resync.error) == Fault::UNREACHABLE
            }
            _ => false,
        };
        let is_unreachable = fault == Fault::UNRESPONSIVE && is_stranger;
        self.peer_error(id, if is_unreachable { Fault::UNREACHABLE } else { fault }, None)
    }

    /// Where RNR is to be reported, messages do not wait long behind the packets that a peer keeps
    /// refusing: those are sent again for ever, and there is one for each message that has failed.
    pub(super) fn report_long_rnr(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        if !self.reports_rnr || peer.path.is_none() || !peer.backoff.is_long(&self.settings) {
            return;
        }
        let is_new = |txe: &mut Txe| matches!(txe.op, Op::Send(_)) && txe.is_untouched();
        let sends = std::mem::take(&mut peer.sends).into_iter();
        let refused: VecDeque<_>;
        (refused, peer.sends) = sends.partition(|&txe| self.txes.get_mut(txe).is_some_and(is_new));
        for txe in refused {
            self.fail_txe(txe, &self.peer_error(id, Fault::RNR, None));
        }
    }

    #[inline(never)]
    pub(super) fn end_request(&mut self, id: Id<Request>, error: Option<Error>) {
        let Some(Request { peer, owner, refused, .. }) = self.requests.release(id) else { return };
        match error {
            None => self.peers[peer].backoff.note_success(),
            Some(_) => self.unsent.release(refused, |_, _| {}),
        }
        match (owner, error) {
            (Owner::Whole(report, msg_id), error) => {
                if let (Some(msg_id), Some(error)) = (msg_id, &error) {
                    self.skip(peer, msg_id, error.clone());
                }
                report.complete(error, &mut self.completions);
            }
            (Owner::Txe(id), error) => {
                let Some(txe) = self.txes.get_mut(id) else { return };
                txe.requests -= 1;
                txe.has_arrived |= error.is_none();
                match error {
                    Some(error) => self.abandon_txe(id, error),
                    None => self.settle_txe(id),
                }
            }
            (Owner::Read(rxe), _) => self.on_read_done(rxe, Ok(())),
            (Owner::Rxe(rxe), Some(error)) => self.fail_rxe(rxe, &error),
            (Owner::Probe, _) => self.end_probe(peer),
            (Owner::Resync, _) => self.on_resync_delivered(peer),
            (
                Owner::Rxe(_) | Owner::Answer | Owner::Abort | Owner::Question | Owner::Handshake,
                _,
            ) => {}
        }
    }

    /// Completes an operation if nothing is left to wait for.
    #[inline]
    pub(super) fn settle_txe(&mut self, id: Id<Txe>) {
        if self.txes.get_mut(id).is_some_and(|txe| txe.is_over()) {
            self.end_txe(id);
        }
    }

    fn end_txe(&mut self, id: Id<Txe>) {
        let Some(txe) = self.txes.get_mut(id) else { return };
        let (peer, report, is_response) = (txe.peer, txe.report, txe.is_response());
        let (news, error) = (txe.bad_news(), txe.error.take());
        self.txes.release(id);
        if error.is_some() {
            self.peers[peer].dequeue(id);
        }
        news.into_iter().for_each(|news| self.tell(peer, news));
        if is_response {
            self.responses -= 1;
            self.completions.count(Flags::REMOTE_READ, error.is_none());
        } else {
            report.complete(error, &mut self.completions);
        }
    }
}

/// Whether `fault` is about one request alone, and says nothing of the peer or the way to it.
fn spares_others(fault: Fault, work: Work) -> bool {
    match fault {
        Fault::BAD_LOCAL_KEY | Fault::TOO_LONG | Fault::TOO_LONG_FOR_PEER | Fault::RNR => true,
        Fault::BAD_REMOTE_KEY
        | Fault::UNKNOWN_TO_PEER
        | Fault::FEATURE_MISMATCH
        | Fault::UNSUPPORTED => !matches!(work, Work::Packet { .. }),
        _ => false,
    }
}
