//! Makes sure that what a receiver has fetched was still the message.
//!
//! A sender that takes its peer for dead gives the buffer back, but cannot revoke a region's key
//! for one message. Should the peer be alive, it would read the buffer's next contents. So it says
//! FETCHED after its reads, and completes only on the CONFIRM of a sender that still has the send.
//! A peer that cannot do that is offered only a key that ends with the send.

use efa_core::Fault;
use efa_device::PostError;
use efa_device::internal::Port;

use super::Engine;
use super::arrive::Bad;
use crate::fetch::Step;
use crate::peer::{Control, Initiator, PeerId};
use crate::pool::Id;
use crate::request::Owner;
use crate::wire::{Body, Ids, PeerError};

impl Engine {
    pub(super) fn on_fetched(&mut self, peer: PeerId, ids: &Ids) -> Result<(), Bad> {
        let Some(txe) = self.peers_txe(peer, ids.send_id).ok().filter(|txe| txe.awaits_eor) else {
            let (ref_kind, prov_errno) = (PeerError::OPERATION, Fault::ABORTED.0);
            let denial = PeerError { op_id: ids.recv_id, ref_kind, prov_errno };
            self.peers.wake(peer).control.push_back(Control::Error(denial, Initiator::Local));
            return Err(Bad::Stray("it has read a buffer that was given back"));
        };
        (txe.awaits_eor, txe.awaits_answer, txe.owes_confirm) = (false, false, true);
        self.peers.wake(peer).control.push_back(Control::Confirm(*ids));
        Ok(())
    }

    /// The packet is the operation's own, so that a sender may stop polling once that completes.
    pub(super) fn post_confirm(
        &mut self,
        port: &mut Port,
        peer: PeerId,
        ids: Ids,
    ) -> Result<(), PostError> {
        let id = Id::from_wire(ids.send_id);
        if self.peers_txe(peer, ids.send_id).is_ok_and(|txe| txe.owes_confirm) {
            self.post_header(port, peer, Body::Confirm(ids), Owner::Txe(id))?;
            if let Some(txe) = self.txes.get_mut(id) {
                // Every device that can read has completions.
                (txe.owes_confirm, txe.requests) = (false, txe.requests + 1);
            }
        }
        Ok(())
    }

    pub(super) fn on_confirm(&mut self, peer: PeerId, ids: &Ids) -> Result<(), Bad> {
        let id = Id::from_wire(ids.recv_id);
        let rxe = self.rxes.get_mut(id).filter(|rxe| rxe.peer == peer);
        let fetch = rxe.and_then(|rxe| rxe.fetch.take_if(|fetch| fetch.step == Step::Confirming));
        fetch.ok_or(Bad::Stray("it confirms a read that awaits no confirmation"))?;
        self.settle_rxe(id);
        Ok(())
    }
}
