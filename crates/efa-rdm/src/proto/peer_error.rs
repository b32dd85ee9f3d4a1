//! PEER_ERROR, which tells a peer that one operation has failed. libfabric has it after 2.6.0.

use efa_core::{Error, Fault};

use crate::base_ep::{BaseEp, fault_of};
use crate::peer::{Initiator, PeerId};
use crate::pool::Id;
use crate::proto::{PacketError, PacketResult, handshake};
use crate::recovery::msg_id_sync;
use crate::rx::{Dest, Rx};
use crate::scheduler::control::Control;
use crate::tx::{Stage, Tx, Txe};
use crate::wire::{Features, PeerError};

/// How many errors may wait for one peer's handshake. A working peer sends that long before.
const MAX_PENDING: usize = 1 << 16;

/// A PEER_ERROR that is to be sent if the peer supports it.
#[derive(Debug)]
pub(crate) struct PendingPeerError {
    op_id: u32,
    ref_kind: u32,
    /// The feature that the peer needs in order to take this error.
    needs: Features,
    pub(crate) initiator: Initiator,
    error: Error,
}

impl PendingPeerError {
    /// Returns the error that tells a peer not to wait for a message of which nothing has arrived.
    pub(crate) fn skip(msg_id: u32, error: Error) -> Self {
        let (ref_kind, needs) = (PeerError::SKIP, Features::PEER_ERROR);
        Self { op_id: msg_id, ref_kind, needs, initiator: Initiator::Local, error }
    }

    /// Returns the error that takes the place of the response to the peer's operation `op_id`.
    pub(crate) fn response(op_id: u32, error: Error) -> Self {
        let (ref_kind, needs) = (PeerError::OPERATION, Features::RMA_ERROR);
        Self { op_id, ref_kind, needs, initiator: Initiator::Remote, error }
    }

    /// Returns the error that the peer of an aborted txe must get, if it waits for anything.
    #[inline]
    pub(crate) fn of_aborted(txe: &Txe) -> Option<Self> {
        let error = txe.error.as_ref().filter(|_| txe.is_aborted)?.clone();
        let (op_id, ref_kind) = match txe.recv_id {
            Some(recv_id) => (recv_id, PeerError::OPERATION),
            None if !txe.op.is_ordered() => return None,
            None if txe.has_arrived => (txe.msg_id, PeerError::MESSAGE),
            None => (txe.msg_id, PeerError::SKIP),
        };
        let needs = if txe.op.is_ordered() { Features::PEER_ERROR } else { Features::RMA_ERROR };
        let initiator = if txe.is_response() { Initiator::Remote } else { Initiator::Local };
        Some(Self { op_id, ref_kind, needs, initiator, error })
    }
}

/// Queues a PEER_ERROR, or holds it until the handshake shows whether the peer supports it.
///
/// A peer without support would wait for a failed message for ever, so all later messages to it
/// fail. Any other error that it cannot take becomes an event at this endpoint.
#[cold]
pub(crate) fn send(ep: &mut BaseEp, id: PeerId, pending: PendingPeerError) {
    let peer = &mut ep.peers[id];
    // A resync covers all local operations, if the peer turns out to support it.
    let is_resyncing = pending.initiator == Initiator::Local
        && peer.state.resync().is_some_and(|it| it.awaits_ack);
    let has_room = peer.pending_errors.len() < MAX_PENDING;
    match peer.features() {
        _ if peer.state.final_error().is_some() => {}
        _ if is_resyncing => peer.pending_errors.extend(has_room.then_some(pending)),
        None if has_room => {
            peer.pending_errors.push(pending);
            handshake::request(&mut ep.peers, id);
        }
        Some(features) if features.contains(pending.needs) => {
            let PendingPeerError { op_id, ref_kind, initiator, error, .. } = pending;
            let packet = PeerError { op_id, ref_kind, prov_errno: fault_of(&error).0 };
            ep.peers.queue_control(id, Control::PeerError(packet, initiator));
        }
        _ if pending.needs == Features::PEER_ERROR => {
            msg_id_sync::mark_gap(&mut ep.peers, id, pending.error)
        }
        _ => ep.completions.report_async_error(pending.error),
    }
}

/// Tries again to send the errors that were held for a peer.
pub(crate) fn send_pending(ep: &mut BaseEp, id: PeerId) {
    std::mem::take(&mut ep.peers[id].pending_errors)
        .into_iter()
        .for_each(|pending| send(ep, id, pending));
}

pub(super) fn on_peer_error(
    tx: &mut Tx,
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    packet: &PeerError,
) -> PacketResult {
    let known = [Fault::BAD_REMOTE_KEY, Fault::UNSUPPORTED, Fault::COPY_FAILED];
    let fault = known.into_iter().find(|fault| fault.0 == packet.prov_errno);
    let error = ep.error(peer, fault.unwrap_or(Fault::ABORTED), None);
    let stale = PacketError::Stale("it names no operation");
    let id = match packet.ref_kind {
        PeerError::OPERATION => match tx.find(peer, packet.op_id) {
            Ok(txe) if txe.stage == Stage::New => return Err(stale),
            Ok(_) => {
                tx.fail(ep, Id::from_wire(packet.op_id), &error);
                return Ok(());
            }
            Err(_) => Id::from_wire(packet.op_id),
        },
        PeerError::MESSAGE | PeerError::SKIP => match rx.rxe_map.get(&(peer, packet.op_id)) {
            Some(&rxe) => rxe,
            None => return ep.peers[peer].take_msg_id(packet.op_id),
        },
        _ => return Err(PacketError::Stale("its kind of reference is unknown")),
    };
    let rxe = rx.rxes.get(id).filter(|rxe| rxe.peer == peer).ok_or(stale)?;
    if matches!(rxe.dest, Dest::Unexpected) {
        rx.drop_unexpected(&ep.peers, |other, _| other == id);
    }
    rx.fail(ep, id, &error);
    Ok(())
}
