//! How requests and sends end: completions, refusals and failed peers.

use efa_core::{Addr, Error, Fault, PeerError};
use efa_device::{Port, Reader};

use super::Engine;
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::request::{Owner, Request};
use crate::rxe::Rxe;
use crate::txe::Txe;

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
                Some(&mut Request { peer, owner: Owner::Eager(report), .. }) => {
                    self.requests.release(id);
                    self.peers[peer].backoff.note_success();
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
        let (peer, owner) = (request.peer, request.owner);
        if let Owner::Read(rxe) = owner {
            self.requests.release(id);
            return self.on_read_done(rxe, Err(fault));
        }
        if fault == Fault::RNR {
            self.pkes.alloc(&mut request.refused, 0, unsent);
            let peer = self.peers.wake(peer);
            peer.backoff.note_refusal();
            return peer.control.push_back(Control::Resend(id));
        }
        let error = self.peer_error(peer, fault, None);
        if !matches!(owner, Owner::Handshake) {
            self.fail_sends(peer, error.clone());
        }
        self.end_request(id, Some(error));
    }

    #[inline(never)]
    fn end_request(&mut self, id: Id<Request>, error: Option<Error>) {
        let Some(Request { peer, owner, refused, .. }) = self.requests.release(id) else { return };
        match error {
            None => self.peers[peer].backoff.note_success(),
            Some(_) => self.pkes.release(refused, |_, _| {}),
        }
        match (owner, error) {
            (Owner::Eager(report), error) => report.complete(error, &mut self.completions),
            (Owner::Txe(id), error) => {
                if let Some(txe) = self.txes.get_mut(id) {
                    txe.requests -= 1;
                    txe.error = txe.error.take().or(error);
                    self.settle_txe(id);
                }
            }
            (Owner::Read(rxe), _) => self.on_read_done(rxe, Ok(())),
            (Owner::Rxe(rxe), Some(error)) => self.fail_rxe(rxe, &error),
            (Owner::Rxe(_) | Owner::Answer | Owner::Handshake, _) => {}
        }
    }

    /// Completes a send if nothing is left to wait for.
    #[inline]
    pub(super) fn settle_txe(&mut self, id: Id<Txe>) {
        if self.txes.get_mut(id).is_some_and(|txe| txe.is_over())
            && let Some(txe) = self.txes.release(id)
        {
            txe.report.complete(txe.error, &mut self.completions);
        }
    }

    #[cold]
    pub(super) fn peer_error(
        &self,
        id: PeerId,
        fault: Fault,
        detail: Option<&'static str>,
    ) -> Error {
        PeerError { local: self.addr, peer: self.peers[id].addr, fault, detail }.into()
    }

    fn fail_txe(&mut self, id: Id<Txe>, error: &Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            txe.error.get_or_insert_with(|| error.clone());
            self.settle_txe(id);
        }
    }

    fn fail_rxe(&mut self, id: Id<Rxe>, error: &Error) {
        if let Some(rxe) = self.rxes.get_mut(id).filter(|rxe| rxe.received < rxe.len) {
            rxe.error.get_or_insert_with(|| error.clone());
            self.settle_rxe(id);
        }
    }

    /// Ends all sending to a peer: after a lost packet it would wait for that one for ever.
    ///
    /// Its messages are still received. It may have closed with the last of them on their way.
    #[cold]
    pub(super) fn fail_sends(&mut self, peer: PeerId, error: Error) {
        let is_gone = self.peers[peer].is_banned
            || matches!(&error, Error::Peer(why) if [Fault::NO_QP, Fault::RESET].contains(&why.fault));
        if self.peers[peer].failure.is_some() && !is_gone {
            return;
        }
        tracing::debug!("{error}");
        // One that has only to hear from the device will learn its own fate from there. One that a
        // live peer can still read must keep its buffer, or that peer would get the next contents.
        let is_lost =
            |txe: &Txe| txe.peer == peer && txe.needs_peer() && (is_gone || !txe.is_exposed());
        let lost: Vec<_> =
            self.txes.iter().filter(|(_, txe)| is_lost(txe)).map(|(id, _)| id).collect();
        lost.into_iter().for_each(|txe| self.fail_txe(txe, &error));
        self.peers.wake(peer).failure.get_or_insert(error);
    }

    pub(super) fn fail_queued_sends(&mut self, peer: PeerId, error: &Error) {
        while let Some(txe) = self.peers[peer].sends.pop_front() {
            self.fail_txe(txe, error);
        }
    }

    /// Fails what is queued for a peer that has failed, and drops the path to it.
    #[cold]
    pub(super) fn abandon_queued(&mut self, port: &mut Port, id: PeerId) {
        let peer = &mut self.peers[id];
        let Some(error) = peer.failure.clone() else { return };
        // A peer's reads need our route to it, so while it has any to make that stays until we close.
        if let Some(path) = peer.path.take()
            && !self.txes.iter().any(|(_, txe)| txe.peer == id && txe.is_exposed())
        {
            port.route_release(path.route);
        }
        peer.sends.append(&mut peer.streams);
        peer.backoff = Default::default();
        self.fail_queued_sends(id, &error);
        while let Some(control) = self.peers[id].control.pop_front() {
            match control {
                Control::Cts(rxe) | Control::Read(rxe) => self.fail_rxe(rxe, &error),
                Control::ReadNack(ids) => self.fail_rxe(Id::from_wire(ids.recv_id), &error),
                Control::Resend(request) => self.end_request(request, Some(error.clone())),
                Control::Handshake | Control::Receipt(_) | Control::Eor(_) => {}
            }
        }
    }

    /// Ends everything with a peer, which has gone or cannot be trusted to go on.
    #[cold]
    pub(super) fn fail_peer(&mut self, id: PeerId, error: Error) {
        self.peers[id].is_banned = true;
        let unfinished = self.rxes.iter().filter(|(_, rxe)| rxe.peer == id).map(|(id, _)| id);
        unfinished.collect::<Vec<_>>().into_iter().for_each(|rxe| self.fail_rxe(rxe, &error));
        self.begun.retain(|(peer, _), _| *peer != id);
        for (_, packets) in self.early.extract_if(|(peer, _), _| *peer == id) {
            self.pkes.release(packets, |_, _| {});
        }
        self.peers[id].early = 0;
        self.fail_sends(id, error);
    }

    pub(super) fn on_gone(&mut self, addr: &Addr) {
        if let Some(id) = self.peers.find(addr) {
            self.fail_peer(id, self.peer_error(id, Fault::RESET, None));
        }
    }
}
