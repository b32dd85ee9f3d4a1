//! Peers that fail.
//!
//! First sending to a peer ends, since after a lost packet it would wait for that one for ever.
//! One that may be alive is told, and says so back. Once it has, or is known to have died, it is
//! gone: it reads no more of our buffers, and what is unfinished fails. Its whole messages are
//! received all the same, unless it has broken the protocol or a limit, and so is banned.

use efa_core::{Addr, CqEntry, Error, Fault, Flags, PeerError};
use efa_device::{Port, Refusal};

use super::Engine;
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::request::Owner;
use crate::rxe::Rxe;
use crate::txe::Txe;
use crate::wire::{self, Body, Features, Rtw};

pub(super) fn fault_of(error: &Error) -> Fault {
    match error {
        Error::Peer(why) => why.fault,
        Error::Copy => Fault::COPY_FAILED,
        _ => Fault::ABORTED,
    }
}

impl Engine {
    #[cold]
    pub(super) fn peer_error(
        &self,
        id: PeerId,
        fault: Fault,
        detail: Option<&'static str>,
    ) -> Error {
        PeerError::new(self.addr, self.peers[id].addr, fault, detail).into()
    }

    /// Ends all sending to a peer. Its messages are still received: it may have closed with the
    /// last of them on their way.
    #[cold]
    pub(super) fn fail_sends(&mut self, id: PeerId, error: Error) {
        self.end_doubt(id, false);
        let peer = self.peers.wake(id);
        peer.is_gone |= [Fault::NO_QP, Fault::RESET].contains(&fault_of(&error));
        if peer.failure.is_none() {
            tracing::info!("{error}");
            (peer.failure, peer.is_owed_farewell) = (Some(error.clone()), !peer.is_gone);
        } else if !peer.is_gone {
            return;
        }
        // Once it is told it takes its buffers back, so a read that is under way proves nothing.
        let is_reading = |rxe: &Rxe| rxe.fetch.as_ref().is_some_and(|fetch| fetch.reads > 0);
        self.fail_rxes(|rxe| rxe.peer == id && is_reading(rxe), &error);
        // One that has only to hear from the device will learn its own fate from there. One that a
        // live peer can still read must keep its buffer, or that peer would get the next contents.
        let is_gone = self.peers[id].is_gone;
        let is_lost =
            |txe: &Txe| txe.peer == id && txe.needs_peer() && (is_gone || !txe.is_exposed());
        let lost: Vec<_> =
            self.txes.iter().filter(|(_, txe)| is_lost(txe)).map(|(id, _)| id).collect();
        lost.into_iter().for_each(|txe| self.fail_txe(txe, &error));
        self.is_watching = true;
    }

    pub(super) fn fail_queued_sends(&mut self, peer: PeerId, error: &Error) {
        while let Some(txe) = self.peers[peer].sends.pop_front() {
            self.fail_txe(txe, error);
        }
    }

    /// Ends everything with a peer that cannot be trusted to go on.
    #[cold]
    pub(super) fn ban(&mut self, id: PeerId, error: Error) {
        self.peers[id].is_banned = true;
        self.fail_peer(id, error);
    }

    fn fail_rxes(&mut self, is_one: impl Fn(&Rxe) -> bool, error: &Error) {
        let found = self.rxes.iter().filter(|(_, rxe)| is_one(rxe)).map(|(id, _)| id);
        found.collect::<Vec<_>>().into_iter().for_each(|rxe| self.fail_rxe(rxe, error));
    }

    fn fail_peer(&mut self, id: PeerId, error: Error) {
        self.fail_rxes(|rxe| rxe.peer == id, &error);
        self.begun.retain(|(peer, _), _| *peer != id);
        for (_, packets) in self.early.extract_if(|(peer, _), _| *peer == id) {
            self.pkes.release(packets, |_, _| {});
        }
        self.peers[id].early = 0;
        self.fail_sends(id, error);
    }

    /// Fails all that is unfinished with a peer that is known to have gone.
    #[cold]
    pub(super) fn bury(&mut self, id: PeerId, error: Error) {
        (self.peers[id].is_gone, self.peers[id].is_owed_farewell) = (true, false);
        self.fail_peer(id, error);
    }

    pub(super) fn on_gone(&mut self, addr: &Addr, fault: Fault) {
        if let Some(id) = self.peers.find(addr) {
            self.bury(id, self.peer_error(id, fault, None));
        }
    }

    /// Any completion may have been lost, so the caller is told where it is sure to look.
    #[cold]
    pub(super) fn on_overrun(&mut self) {
        let (local, fault) = (self.addr, Fault::OVERRUN);
        let error = Error::from(PeerError::new(local, local, fault, None));
        let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
        self.completions.finish_rx(entry.failed(error.clone()), true);
        self.completions.raise(error);
        self.peers.ids().into_iter().for_each(|id| self.ban(id, self.peer_error(id, fault, None)));
    }

    pub(super) fn on_farewell(&mut self, id: PeerId, farewell: &wire::PeerError) {
        let is_overloaded = Fault(farewell.prov_errno) == Fault::OVERLOADED;
        let fault = if is_overloaded { Fault::OVERLOADED } else { Fault::DISOWNED };
        // Its handshake may never come, and it would answer each probe with another farewell.
        self.peers[id].features.get_or_insert(Features::FAREWELL | Features::RMA_ERROR);
        self.bury(id, self.peer_error(id, fault, None));
        if farewell.op_id == 0 {
            self.bid_farewell(id);
        }
    }

    pub(super) fn bid_farewell(&mut self, id: PeerId) {
        self.peers.wake(id).is_owed_farewell = true;
    }

    /// A failed peer that goes on has not heard. Returns whether its packet is to be handled.
    #[cold]
    pub(super) fn hear_failed(&mut self, id: PeerId, body: &Body) -> bool {
        if matches!(
            body,
            Body::PeerError(wire::PeerError { ref_kind: wire::PeerError::FAREWELL, .. })
        ) {
            return true;
        }
        self.bid_farewell(id);
        let frees_buffer = matches!(body, Body::Eor(_) | Body::Fetched(_) | Body::ReadNack(_));
        !self.peers[id].is_banned || frees_buffer || matches!(body, Body::Handshake(_))
    }

    /// A failed peer's turn: it fails what is queued, tells the peer, and drops the path to it.
    #[cold]
    pub(super) fn wind_up(&mut self, port: &mut Port, id: PeerId) -> Result<(), Refusal> {
        self.abandon_queued(id);
        let is_exposed = self.txes.iter().any(|(_, txe)| txe.peer == id && txe.is_exposed());
        if self.peers[id].is_owed_farewell && !self.peers[id].is_probed {
            match self.post_farewell(port, id) {
                Err(Refusal::Failed(fault)) => self.bury(id, self.peer_error(id, fault, None)),
                result => result?,
            }
            self.peers[id].is_owed_farewell = false;
        }
        // A peer's reads need our route to it.
        if let Some(path) = self.peers[id].path.take_if(|_| !is_exposed) {
            port.route_release(path.route);
        }
        Ok(())
    }

    fn abandon_queued(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let Some(error) = peer.failure.clone() else { return };
        peer.sends.append(&mut peer.streams);
        (peer.backoff, peer.undecided, peer.untold, peer.owed) = Default::default();
        self.fail_queued_sends(id, &error);
        while let Some(control) = self.peers[id].control.pop_front() {
            match control {
                Control::Cts(rxe) | Control::Read(rxe) => self.fail_rxe(rxe, &error),
                Control::ReadNack(ids) | Control::Fetched(ids) => {
                    self.fail_rxe(Id::from_wire(ids.recv_id), &error)
                }
                Control::Confirm(ids) => self.fail_txe(Id::from_wire(ids.send_id), &error),
                Control::Resend(request) => self.end_request(request, Some(error.clone())),
                Control::Handshake => self.peers[id].is_greeted = false,
                Control::Probe => self.peers[id].is_probed = false,
                _ => {}
            }
        }
    }

    /// A stranger is greeted first, to learn whether it can be told. One that cannot is probed.
    fn post_farewell(&mut self, port: &mut Port, id: PeerId) -> Result<(), Refusal> {
        if self.peers[id].path.is_none() {
            match self.make_path(port, id) {
                Ok(()) => {}
                Err(efa_device::Error::Unreachable { .. }) => {
                    return Err(Refusal::Failed(Fault::NO_QP));
                }
                // If it waits for us it will probe, and be told then.
                Err(_) => return Ok(()),
            }
        }
        let peer = &self.peers[id];
        let body = if peer.takes(Features::FAREWELL) {
            let prov_errno = peer.failure.as_ref().map_or(0, |error| fault_of(error).0);
            let (op_id, ref_kind) = (peer.is_gone.into(), wire::PeerError::FAREWELL);
            Body::PeerError(wire::PeerError { op_id, ref_kind, prov_errno })
        } else if !peer.is_greeted {
            Body::Handshake(self.handshake())
        } else {
            Body::Rtw(Rtw::probe())
        };
        self.post_header(port, id, body, Owner::Probe)?;
        let peer = &mut self.peers[id];
        peer.is_greeted |= matches!(body, Body::Handshake(_));
        peer.is_probed = peer.path.as_ref().is_some_and(|path| path.is_probed());
        Ok(())
    }
}
