//! Operations and peers that fail, and telling the other side.

use efa_core::{Addr, Error, Fault, PeerError};
use efa_device::Port;

use super::Engine;
use super::arrive::Bad;
use crate::peer::{BadNews, Control, PeerId};
use crate::pool::Id;
use crate::rxe::{Dest, Rxe};
use crate::txe::{Stage, Txe};
use crate::wire::{self, Features};

/// How much bad news waits for a peer's handshake. An honest peer's comes long before.
const MAX_UNTOLD: usize = 1 << 16;

impl Engine {
    /// Tells a peer that an operation will not go on, with PEER_ERROR. If it does not take that,
    /// it would wait for a message for ever, and so sending to it ends; of anything else, this
    /// endpoint gets an event.
    #[cold]
    pub(super) fn tell(&mut self, id: PeerId, news: BadNews) {
        let peer = &mut self.peers[id];
        match peer.features {
            _ if peer.failure.is_some() => {}
            None if peer.untold.len() < MAX_UNTOLD => {
                peer.untold.push(news);
                self.ask_for_handshake(id);
            }
            Some(features) if features.contains(news.needs) => {
                let fault =
                    if let Error::Peer(why) = &news.error { why.fault } else { Fault::ABORTED };
                let packet = wire::PeerError {
                    op_id: news.op_id,
                    ref_kind: news.ref_kind,
                    prov_errno: fault.0,
                };
                self.peers.wake(id).control.push_back(Control::Error(packet));
            }
            _ if news.needs == Features::PEER_ERROR => self.fail_sends(id, news.error),
            _ => self.completions.raise(news.error),
        }
    }

    /// Tells a peer not to wait for a message of which nothing has arrived.
    pub(super) fn skip(&mut self, peer: PeerId, msg_id: u32, error: Error) {
        let (ref_kind, needs) = (wire::PeerError::SKIP, Features::PEER_ERROR);
        self.tell(peer, BadNews { op_id: msg_id, ref_kind, needs, error });
    }

    pub(super) fn on_peer_error(
        &mut self,
        peer: PeerId,
        news: &wire::PeerError,
    ) -> Result<(), Bad> {
        let fault = Some(Fault(news.prov_errno))
            .filter(|fault| [Fault::BAD_REMOTE_KEY, Fault::UNSUPPORTED].contains(fault));
        let error = self.peer_error(peer, fault.unwrap_or(Fault::ABORTED), None);
        let rxe = match news.ref_kind {
            wire::PeerError::OPERATION => match self.peers_txe(peer, news.op_id) {
                Ok(txe) if txe.stage == Stage::New => {
                    return Err(Bad::Stray("it names no operation"));
                }
                Ok(_) => {
                    self.fail_txe(Id::from_wire(news.op_id), &error);
                    return Ok(());
                }
                Err(_) => Id::from_wire(news.op_id),
            },
            wire::PeerError::MESSAGE | wire::PeerError::SKIP => {
                match self.begun.get(&(peer, news.op_id)) {
                    Some(&rxe) => rxe,
                    None => return self.take_turn(peer, news.op_id),
                }
            }
            _ => return Err(Bad::Stray("its kind of reference is unknown")),
        };
        self.abort_rxe(peer, rxe, &error)
    }

    /// A message that no receive has matched or claimed is as if it had never been sent.
    fn abort_rxe(&mut self, peer: PeerId, id: Id<Rxe>, error: &Error) -> Result<(), Bad> {
        let rxe = self.rxes.get_mut(id).filter(|rxe| rxe.peer == peer);
        let rxe = rxe.ok_or(Bad::Stray("it names no operation"))?;
        let (tag, is_unmatched) = (rxe.tag, matches!(rxe.dest, Dest::Unmatched));
        if is_unmatched
            && self.matcher(tag).withdraw(|other| other.to_wire() == id.to_wire()).is_some()
            && let Some(rxe) = self.end_message(id)
        {
            self.pkes.release(rxe.held, |_, _| {});
        }
        self.fail_rxe(id, error);
        Ok(())
    }

    /// Fails an operation by itself. Its peer is told once the device has finished with it.
    pub(super) fn abandon_txe(&mut self, id: Id<Txe>, error: Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            txe.is_abandoned |= txe.error.is_none();
        }
        self.fail_txe(id, &error);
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

    pub(super) fn fail_rxe(&mut self, id: Id<Rxe>, error: &Error) {
        if let Some(rxe) = self.rxes.get_mut(id).filter(|rxe| !rxe.flow.is_whole()) {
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
        self.peers.wake(peer).failure.get_or_insert_with(|| error.clone());
        // One that has only to hear from the device will learn its own fate from there. One that a
        // live peer can still read must keep its buffer, or that peer would get the next contents.
        let is_lost =
            |txe: &Txe| txe.peer == peer && txe.needs_peer() && (is_gone || !txe.is_exposed());
        let lost: Vec<_> =
            self.txes.iter().filter(|(_, txe)| is_lost(txe)).map(|(id, _)| id).collect();
        lost.into_iter().for_each(|txe| self.fail_txe(txe, &error));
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
        (peer.backoff, peer.undecided, peer.untold) = Default::default();
        self.fail_queued_sends(id, &error);
        while let Some(control) = self.peers[id].control.pop_front() {
            match control {
                Control::Cts(rxe) | Control::Read(rxe) => self.fail_rxe(rxe, &error),
                Control::ReadNack(ids) => self.fail_rxe(Id::from_wire(ids.recv_id), &error),
                Control::Resend(request) => self.end_request(request, Some(error.clone())),
                _ => {}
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
