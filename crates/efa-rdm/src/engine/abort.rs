//! One operation that fails, and telling its other side.

use efa_core::{Error, Fault};

use super::Engine;
use super::arrive::Bad;
use crate::peer::{BadNews, Control, Initiator, PeerId};
use crate::pool::Id;
use crate::rxe::{Dest, Rxe};
use crate::txe::{Stage, Txe};
use crate::wire::{self, Features};

/// How much bad news waits for a peer's handshake. An honest peer's comes long before.
const MAX_UNTOLD: usize = 1 << 16;

impl Engine {
    /// Tells a peer that an operation will not go on, with PEER_ERROR. If it does not take that,
    /// it would wait for a message for ever, and so later ones fail; of anything else, this
    /// endpoint gets an event.
    #[cold]
    pub(super) fn tell(&mut self, id: PeerId, news: BadNews) {
        let peer = &mut self.peers[id];
        // A resync covers all our operations, if the peer turns out to take it.
        let is_resyncing = news.initiator == Initiator::Local
            && peer.state.resync().is_some_and(|it| it.awaits_ack);
        match peer.features() {
            _ if peer.state.end().is_some() => {}
            _ if is_resyncing => {
                peer.untold.extend((peer.untold.len() < MAX_UNTOLD).then_some(news))
            }
            None if peer.untold.len() < MAX_UNTOLD => {
                peer.untold.push(news);
                self.ask_for_handshake(id);
            }
            Some(features) if features.contains(news.needs) => {
                let fault = super::failure::fault_of(&news.error);
                let packet = wire::PeerError {
                    op_id: news.op_id,
                    ref_kind: news.ref_kind,
                    prov_errno: fault.0,
                };
                self.peers.wake(id).control.push_back(Control::Error(packet, news.initiator));
            }
            _ if news.needs == Features::PEER_ERROR => self.stall(id, news.error),
            _ => self.completions.report_async_error(news.error),
        }
    }

    /// Tells a peer not to wait for a message of which nothing has arrived.
    pub(super) fn skip(&mut self, peer: PeerId, msg_id: u32, error: Error) {
        let (ref_kind, needs) = (wire::PeerError::SKIP, Features::PEER_ERROR);
        self.tell(
            peer,
            BadNews { op_id: msg_id, ref_kind, needs, initiator: Initiator::Local, error },
        );
    }

    pub(super) fn on_peer_error(
        &mut self,
        peer: PeerId,
        news: &wire::PeerError,
    ) -> Result<(), Bad> {
        let fault = Some(Fault(news.prov_errno)).filter(|fault| {
            [Fault::BAD_REMOTE_KEY, Fault::UNSUPPORTED, Fault::COPY_FAILED].contains(fault)
        });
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
        if matches!(rxe.dest, Dest::Unmatched) {
            self.withdraw(|other, _| other == id);
        }
        self.fail_rxe(id, error);
        Ok(())
    }

    /// Fails an operation by itself. Its peer is told once the device has finished with it.
    pub(super) fn abandon_txe(&mut self, id: Id<Txe>, error: Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            // One that a resync has made void may still leave the C provider waiting.
            txe.is_abandoned |= txe.error.is_none() || !self.peers[txe.peer].state.is_open();
        }
        self.fail_txe(id, &error);
    }

    /// Fails an operation whose next packet could not be filled. Until its first has gone it has no
    /// `msg_id`, and its peer has nothing to hear.
    #[cold]
    pub(super) fn fail_uncopied(&mut self, id: Id<Txe>) {
        if self.txes.get_mut(id).is_some_and(|txe| txe.is_untouched()) {
            self.fail_txe(id, &Error::Copy);
        } else {
            self.abandon_txe(id, Error::Copy);
        }
    }

    /// Fails the send of a message that could not be stored, in place of its receipt. A peer that
    /// cannot be told so gets the receipt, or it would wait for ever.
    #[cold]
    pub(super) fn deny_receipt(&mut self, id: PeerId, receipt: wire::Receipt) {
        let (ref_kind, needs) = (wire::PeerError::OPERATION, Features::RMA_ERROR);
        if self.peers[id].features().is_some_and(|features| !features.contains(needs)) {
            return self.peers.wake(id).control.push_back(Control::Receipt(receipt));
        }
        let (op_id, initiator) = (receipt.send_id, Initiator::Remote);
        self.tell(id, BadNews { op_id, ref_kind, needs, initiator, error: Error::Copy });
    }

    pub(super) fn fail_txe(&mut self, id: Id<Txe>, error: &Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            txe.error.get_or_insert_with(|| error.clone());
            self.settle_txe(id);
        }
    }

    pub(super) fn fail_rxe(&mut self, id: Id<Rxe>, error: &Error) {
        if let Some(rxe) = self.rxes.get_mut(id).filter(|rxe| rxe.needs_peer()) {
            rxe.error.get_or_insert_with(|| error.clone());
            self.settle_rxe(id);
        }
    }

    /// Drops the messages that no receive has matched or claimed, if they are among `is_one`.
    pub(super) fn withdraw(&mut self, is_one: impl Fn(Id<Rxe>, &Rxe) -> bool) {
        for matcher in 0..self.matchers.len() {
            let is_one = |id| self.rxes.get_mut(id).is_some_and(|rxe| is_one(id, rxe));
            for id in self.matchers[matcher].withdraw(is_one) {
                let held = self.end_message(id).map(|rxe| rxe.held);
                self.pkes.release(held.unwrap_or_default(), |_, _| {});
            }
        }
    }
}
