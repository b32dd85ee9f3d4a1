//! Delivery complete (section 4.2): a RECEIPT says that the payload is in its destination.

use efa_core::Error;

use crate::base_ep::BaseEp;
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::peer_error::PendingPeerError;
use crate::proto::{PacketError, PacketResult, peer_error};
use crate::recovery::msg_id_sync;
use crate::recovery::msg_id_sync::MsgIdSync;
use crate::rx::Rxe;
use crate::scheduler::control::Control;
use crate::tx::Tx;
use crate::wire::{Features, Receipt};

/// Queues the RECEIPT for a write or an atomic, if its requester gave a `send_id` for one.
pub(crate) fn acknowledge(ep: &mut BaseEp, peer: PeerId, send_id: Option<u32>) {
    if let Some(send_id) = send_id {
        ep.peers.queue_control(peer, Control::Receipt(Receipt { send_id, msg_id: 0 }));
    }
}

/// Queues the RECEIPT for a message, or a PEER_ERROR if the message could not be stored. A peer
/// that takes no such error gets the RECEIPT, since it would otherwise wait for ever.
pub(super) fn acknowledge_message(ep: &mut BaseEp, rxe: &Rxe) {
    let (peer, send_id) = (rxe.peer, rxe.reassembly.send_id);
    if rxe.copy_failed && ep.peers[peer].may_have(Features::RMA_ERROR) {
        peer_error::send(ep, peer, PendingPeerError::response(send_id, Error::Copy));
    } else {
        ep.peers.queue_control(peer, Control::Receipt(Receipt { send_id, msg_id: rxe.msg_id }));
    }
}

pub(super) fn on_receipt(
    tx: &mut Tx,
    ep: &mut BaseEp,
    peer: PeerId,
    receipt: &Receipt,
) -> PacketResult {
    if MsgIdSync::is_query_id(receipt.send_id) {
        msg_id_sync::on_query_receipt(ep, peer, receipt.send_id);
        return Ok(());
    }
    let txe = tx.find_awaiting(peer, receipt.send_id)?;
    if txe.op.fetches() {
        return Err(PacketError::Fatal("the peer sent a receipt in place of data"));
    }
    txe.awaits_response = false;
    tx.try_complete(ep, Id::from_wire(receipt.send_id));
    Ok(())
}
