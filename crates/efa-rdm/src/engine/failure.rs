//! Peers that fail for good: those that have gone, and those that are banned.

use efa_core::{Addr, CqEntry, Error, Fault, Flags, PeerError};
use efa_device::PostError;
use efa_device::internal::Port;

use super::Engine;
use crate::peer::{Control, Liveness, PeerId, State};
use crate::pool::Id;
use crate::request::Owner;
use crate::rxe::Rxe;
use crate::txe::Txe;
use crate::wire::{Body, Handshake, ResyncHeader};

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

    /// The device has proof that the peer at `addr` has ended. With `is_drained` it has also
    /// reported that peer's last packet.
    pub(super) fn on_gone(&mut self, addr: &Addr, fault: Fault, is_drained: bool) {
        if let Some(id) = self.peers.find(addr) {
            self.mark_gone(id, self.peer_error(id, fault, None), is_drained);
        }
    }

    /// Fails the caller's operations with a peer that has ended. Unless `is_drained` its packets may
    /// still be on their way, and receives wait until it has been silent for a probe interval.
    #[cold]
    pub(super) fn mark_gone(&mut self, id: PeerId, error: Error, is_drained: bool) {
        let (error, is_drained) = match &self.peers[id].state {
            State::Gone { error, is_drained: was } => (error.clone(), is_drained || *was),
            State::Banned { error, .. } => (error.clone(), true),
            _ => {
                tracing::info!("{error}");
                (error, is_drained)
            }
        };
        self.peers.set_state(id, State::Gone { error: error.clone(), is_drained });
        self.fail_txes(id, |_| true, &error);
        if is_drained {
            self.fail_receives(id, &error);
        } else {
            self.keep_watching(id);
        }
    }

    /// Ends everything with a peer that cannot be trusted to go on.
    #[cold]
    pub(super) fn ban(&mut self, id: PeerId, error: Error) {
        if self.peers[id].state.end().is_none() {
            tracing::info!("{error}");
            self.peers.set_state(id, State::Banned { error: error.clone(), must_tell: true });
        }
        self.fail_txes(id, |_| true, &error);
        self.fail_receives(id, &error);
    }

    /// Has a banned peer told so, again if it shows that it has not heard.
    pub(super) fn repeat_ban(&mut self, id: PeerId) {
        if let State::Banned { must_tell, .. } = &mut self.peers.wake(id).state {
            *must_tell = true;
        }
    }

    /// Fails those of a peer's txes that need more from it, and are among `is_one`. One that has only
    /// to hear from the device learns its own fate from there.
    pub(super) fn fail_txes(&mut self, id: PeerId, is_one: impl Fn(&Txe) -> bool, error: &Error) {
        let is_lost = |txe: &Txe| txe.peer == id && txe.needs_peer() && is_one(txe);
        let peer = &mut self.peers[id];
        // Queued operations fail in the caller's order.
        let mut lost = Vec::new();
        let mut stays = |&txe: &Id<Txe>| {
            let is_lost = self.txes.get_mut(txe).is_some_and(|txe| is_lost(txe));
            lost.extend(is_lost.then_some(txe));
            !is_lost
        };
        peer.streams.retain(&mut stays);
        peer.undecided.retain(&mut stays);
        peer.sends.retain(&mut stays);
        let begun = self.txes.iter().filter(|(_, txe)| is_lost(txe) && !txe.is_untouched());
        let begun: Vec<_> = begun.map(|(id, _)| id).collect();
        begun.into_iter().chain(lost).for_each(|txe| self.fail_txe(txe, error));
    }

    /// Fails a peer's unfinished messages and writes.
    pub(super) fn fail_rxes(&mut self, id: PeerId, error: &Error) {
        let is_one = |rxe: &Rxe| rxe.peer == id && rxe.awaits_peer();
        let found: Vec<_> =
            self.rxes.iter().filter(|(_, rxe)| is_one(rxe)).map(|(id, _)| id).collect();
        found.iter().for_each(|&rxe| self.fail_rxe(rxe, error));
    }

    /// Fails all that waits for a packet from a peer that will send no more.
    fn fail_receives(&mut self, id: PeerId, error: &Error) {
        self.fail_rxes(id, error);
        self.begun.retain(|(peer, _), _| *peer != id);
        self.drop_early(id);
        self.fail_directed_receives(id, error);
    }

    fn drop_early(&mut self, id: PeerId) {
        for (_, packets) in self.early.extract_if(|(peer, _), _| *peer == id) {
            self.pkes.release(packets, |_, _| {});
        }
        self.peers[id].early = 0;
    }

    /// Any completion may have been lost, so the caller is told where it is sure to look.
    #[cold]
    pub(super) fn on_overrun(&mut self) {
        let (local, fault) = (self.addr, Fault::OVERRUN);
        let error = Error::from(PeerError::new(local, local, fault, None));
        let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
        self.completions.finish_rx(entry.failed(error.clone()), true);
        self.completions.report_async_error(error);
        self.peers.ids().into_iter().for_each(|id| self.ban(id, self.peer_error(id, fault, None)));
    }

    /// The turn of a peer that has failed for good: what is queued fails, a banned peer is told, and
    /// the path is released.
    #[cold]
    pub(super) fn wind_up(
        &mut self,
        port: &mut Port,
        id: PeerId,
        error: &Error,
    ) -> Result<(), PostError> {
        self.fail_txes(id, |_| true, error);
        self.drop_controls(id, |_| true, error);
        (self.peers[id].backoff, self.peers[id].untold) = Default::default();
        if let State::Banned { must_tell: true, .. } = self.peers[id].state {
            match self.post_ban(port, id, error) {
                Err(PostError::Failed(_)) | Ok(()) => {}
                full => return full,
            }
            if let State::Banned { must_tell, .. } = &mut self.peers[id].state {
                *must_tell = false;
            }
        }
        self.path_release(port, id);
        Ok(())
    }

    /// To the C provider it is a plain handshake, which still shows whether that peer is there.
    fn post_ban(&mut self, port: &mut Port, id: PeerId, error: &Error) -> Result<(), PostError> {
        if self.peers[id].path.is_none()
            && let Err(efa_device::Error::Unreachable { .. }) = self.path_alloc(port, id)
        {
            self.mark_gone(id, error.clone(), true);
        }
        let resync = Some(ResyncHeader { prov_errno: fault_of(error).0, ..Default::default() });
        self.post_header(
            port,
            id,
            Body::Handshake(Handshake { resync, ..self.handshake() }),
            Owner::Probe,
        )
    }

    /// Takes the control packets that are among `is_one` off a peer's queue, and fails what they
    /// would have moved on.
    pub(super) fn drop_controls(
        &mut self,
        id: PeerId,
        is_one: impl Fn(&Control) -> bool,
        error: &Error,
    ) {
        let (dropped, kept) =
            std::mem::take(&mut self.peers[id].control).into_iter().partition(is_one);
        self.peers[id].control = kept;
        for control in dropped {
            match control {
                Control::Cts(rxe) | Control::Read(rxe) => self.fail_rxe(rxe, error),
                Control::ReadNack(ids) | Control::Fetched(ids) => {
                    self.fail_rxe(Id::from_wire(ids.recv_id), error)
                }
                Control::Confirm(ids) => self.fail_txe(Id::from_wire(ids.send_id), error),
                Control::Resend(request) => self.end_request(request, Some(error.clone())),
                Control::AtomRsp(_, old) => self.peers[id].owed -= old.len(),
                Control::Probe => self.peers[id].liveness = Liveness::Silent,
                _ => {}
            }
        }
    }
}
