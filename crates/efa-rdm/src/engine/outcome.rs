//! How requests and operations end.

use std::collections::VecDeque;

use efa_core::{Error, Fault, Flags};
use efa_device::Reader;

use super::Engine;
use crate::peer::{Control, PeerId};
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
            // A peer with no receive posted is there, and only busy.
            Owner::Probe if fault == Fault::RNR => {
                // It may have been the greeting before a farewell.
                let peer = &mut self.peers[peer];
                peer.is_greeted &= peer.failure.is_none() || peer.features.is_some();
                return self.end_request(id, None);
            }
            Owner::Probe => {
                self.bury(peer, self.peer_error(peer, fault, None));
                return self.end_request(id, None);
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
            return self.report_long_rnr(peer);
        }
        let is_stranger = fault == Fault::UNRESPONSIVE && !self.peers[peer].is_greeted;
        let error =
            self.peer_error(peer, if is_stranger { Fault::UNREACHABLE } else { fault }, None);
        if !(is_callers && spares_others(fault, work)) {
            self.fail_sends(peer, error.clone());
        }
        self.end_request(id, Some(error));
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
            // A farewell may need another.
            (Owner::Handshake, Some(_)) => self.peers[peer].is_greeted = false,
            (Owner::Probe, _) => {
                self.peers[peer].is_probed = false;
                if self.peers[peer].is_owed_farewell {
                    self.bid_farewell(peer);
                }
            }
            (Owner::Rxe(_) | Owner::Answer | Owner::Question | Owner::Handshake, _) => {}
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
