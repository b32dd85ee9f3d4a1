//! Resynchronises two endpoints after a packet between them has failed.
//!
//! Neither end knows whether such a packet arrived. So each affected end fails the operations that
//! it began, and starts a new epoch. Once the device has completed all its work requests to the
//! peer, it sends a resync packet, which therefore arrives after all of them. The peer delivers the
//! complete messages of the old epoch, drops the rest, and acknowledges with a resync packet of its
//! own. New operations wait for that, so no response to an old operation can be taken for theirs.
//!
//! A resync packet is a HANDSHAKE with an extra header, so it may go to any peer. The C provider
//! ignores that header, and counts as connected again as soon as the device delivers the packet.

use efa_core::{Error, Fault};
use efa_device::internal::Port;

use crate::base_ep::{BaseEp, fault_of};
use crate::engine::Engine;
use crate::peer::{Initiator, Peer, PeerId, PeerTable, Resync, ResyncStep, State};
use crate::proto::{handshake, peer_error, rail};
use crate::recovery::{monitor, teardown};
use crate::scheduler::control;
use crate::scheduler::control::Control;
use crate::tx::{Tx, Txe};
use crate::wire::{Features, ResyncHeader};
use crate::work_request::{Owner, PostResult};

/// Handles a work request that has failed in a way that leaves open what has reached the peer.
#[cold]
pub(crate) fn on_path_error(engine: &mut Engine, id: PeerId, error: Error) {
    if fault_of(&error) == Fault::NO_QP {
        return teardown::mark_gone(engine, id, error, false);
    }
    // A send that a live peer may be reading keeps its buffer until that peer has stopped.
    end_local_epoch(&mut engine.tx, &mut engine.ep, id, |txe| !txe.is_exposed(), &error);
}

/// Handles a failed probe or resync packet: fails everything that waits for the peer.
#[cold]
pub(crate) fn on_unreachable(engine: &mut Engine, id: PeerId, error: Error) {
    if fault_of(&error) == Fault::NO_QP {
        return teardown::mark_gone(engine, id, error, true);
    } else if engine.ep.peers[id].state.final_error().is_some() {
        return;
    }
    let Engine { ep, tx, rx, .. } = engine;
    end_local_epoch(tx, ep, id, |_| true, &error);
    let peer = &mut ep.peers[id];
    peer.epochs.has_lost_theirs |=
        peer.control_queue.iter().any(|it| it.initiator(tx) == Some(Initiator::Remote))
            || tx.txes.iter().any(|(_, txe)| txe.peer == id && txe.is_response())
            || rx.rxes.iter().any(|(_, rxe)| rxe.peer == id && rxe.awaits_peer());
    rx.fail_peer(ep, id, &error);
    tx.fail_peer(ep, id, |_| true, &error);
    control::drop_queued(engine, id, |_, _| true, &error);
    let Engine { ep, rx, .. } = engine;
    rx.recvs.fail_directed(id, &error, &mut ep.completions);
    if let Some(resync) = ep.peers[id].state.resync() {
        (resync.step, resync.deliveries, resync.error) = (ResyncStep::Idle, 0, error);
    }
    if monitor::is_recovering(&ep.peers[id]) {
        ep.monitor.watch(id);
    }
}

/// Marks a peer as unresponsive, unless it has failed for good, and schedules a resync packet.
fn start<'a>(peers: &'a mut PeerTable, id: PeerId, error: &Error) -> Option<&'a mut Resync> {
    if peers[id].state.is_open() {
        tracing::info!("{error}");
        peers.set_state(id, State::Unresponsive(Box::new(Resync::new(error.clone()))));
    }
    let resync = peers.schedule(id).state.resync()?;
    resync.step = ResyncStep::Due;
    Some(resync)
}

/// Starts a new local epoch, and fails the local operations that `is_void` picks. An epoch that is
/// not yet acknowledged has sent nothing, and so need not end.
fn end_local_epoch(
    tx: &mut Tx,
    ep: &mut BaseEp,
    id: PeerId,
    is_void: impl Fn(&Txe) -> bool,
    error: &Error,
) {
    if ep.peers[id].state.resync().is_some_and(|resync| resync.awaits_ack) {
        return;
    }
    let Some(resync) = start(&mut ep.peers, id, error) else { return };
    resync.awaits_ack = true;
    let epochs = &mut ep.peers[id].epochs;
    epochs.ours = epochs.ours.wrapping_add(1);
    tx.fail_peer(ep, id, |txe| !txe.is_response() && is_void(txe), error);
}

/// Ends the peer's epoch. Its messages that are complete here may have completed there, so they are
/// delivered, even behind one that never came. All its other operations have failed there.
fn end_remote_epoch(engine: &mut Engine, id: PeerId, header: &ResyncHeader, error: &Error) {
    let epochs = &mut engine.ep.peers[id].epochs;
    (epochs.theirs, epochs.has_lost_theirs) = (header.epoch, false);
    start(&mut engine.ep.peers, id, error)
        .into_iter()
        .for_each(|resync| resync.drops_responses = true);
    engine.skip_missing(id, header.next_msg_id);
    let Engine { ep, tx, rx, .. } = engine;
    rx.drop_unexpected(&ep.peers, |_, rxe| rxe.peer == id && rxe.awaits_peer());
    rx.fail_peer(ep, id, error);
    tx.fail_peer(ep, id, Txe::is_response, error);
    rx.unmap_peer(id);
    rx.rxes.values_mut().filter(|rxe| rxe.peer == id).for_each(|rxe| rxe.wants_receipt = false);
}

/// Handles the resync header of a peer's handshake.
pub(crate) fn on_header(engine: &mut Engine, id: PeerId, header: &ResyncHeader) {
    let is_overloaded = Fault(header.prov_errno) == Fault::OVERLOADED;
    let error =
        engine.ep.error(id, if is_overloaded { Fault::OVERLOADED } else { Fault::DISOWNED }, None);
    if header.prov_errno != 0 {
        return teardown::mark_gone(engine, id, error, true);
    } else if engine.ep.peers[id].state.final_error().is_some() {
        return;
    }
    if header.epoch.wrapping_sub(engine.ep.peers[id].epochs.theirs) as i32 > 0 {
        end_remote_epoch(engine, id, header, &error);
    }
    let Engine { ep, tx, .. } = engine;
    if header.seen != ep.peers[id].epochs.ours {
        return;
    }
    if let Some(resync) = ep.peers[id].state.resync()
        && std::mem::take(&mut resync.awaits_ack)
    {
        let error = resync.error.clone();
        tx.fail_peer(ep, id, Txe::is_exposed, &error);
        ep.peers[id].pending_errors.retain(|pending| pending.initiator == Initiator::Remote);
    }
    if header.has_lost {
        end_local_epoch(tx, ep, id, |txe| !txe.is_unposted() && !txe.is_exposed(), &error);
    }
}

/// Schedules another resync packet to an unresponsive peer, unless one is under way.
#[inline]
pub(crate) fn retry(peers: &mut PeerTable, id: PeerId) {
    let Some(resync) = peers[id].state.resync() else { return };
    resync.is_retried = true;
    if resync.step == ResyncStep::Idle {
        resync.step = ResyncStep::Due;
        peers.schedule(id);
    }
}

/// Takes the scheduler's turn of an unresponsive peer. Returns `false` while a resync packet is due
/// and the device still holds other work requests to that peer.
#[cold]
pub(crate) fn serve(engine: &mut Engine, port: &mut Port, id: PeerId) -> PostResult<bool> {
    let resync = engine.ep.peers[id].state.resync().filter(|resync| resync.step == ResyncStep::Due);
    let Some(resync) = resync else { return Ok(true) };
    if engine.tx.wrs.iter().any(|(_, wr)| wr.peer == id && wr.rnr_copy.is_empty()) {
        return Ok(false);
    }
    let error = resync.error.clone();
    let voided = [
        (resync.awaits_ack, Initiator::Local),
        (std::mem::take(&mut resync.drops_responses), Initiator::Remote),
    ];
    let header = engine.ep.peers[id].may_have(Features::RESYNC).then(|| {
        for (_, initiator) in voided.into_iter().filter(|(is_void, _)| *is_void) {
            drop_queued_of(engine, id, initiator, &error);
        }
        let Peer { epochs, next_send_id, .. } = &engine.ep.peers[id];
        let (epoch, seen, has_lost) = (epochs.ours, epochs.theirs, epochs.has_lost_theirs);
        ResyncHeader { epoch, next_msg_id: *next_send_id, seen, has_lost, prov_errno: 0 }
    });
    let Engine { ep, tx, .. } = engine;
    control::post_header(&mut tx.wrs, ep, port, id, handshake::packet(ep, header), Owner::Resync)?;
    let peer = &mut ep.peers[id];
    peer.state.resync().into_iter().for_each(|resync| resync.step = ResyncStep::Posted);
    if peer.path.as_ref().is_some_and(|path| path.caps.finished_once_posted) {
        on_delivered(ep, id);
    }
    Ok(true)
}

/// Drops the queued control work of all operations that one end began.
fn drop_queued_of(engine: &mut Engine, id: PeerId, initiator: Initiator, error: &Error) {
    let is_void = |control: &Control, tx: &Tx| control.initiator(tx) == Some(initiator);
    // Reposts go first, since failing one may queue a PEER_ERROR.
    control::drop_queued(
        engine,
        id,
        |it, tx| matches!(it, Control::Repost(_)) && is_void(it, tx),
        error,
    );
    control::drop_queued(engine, id, is_void, error);
    if initiator == Initiator::Remote {
        engine.ep.peers[id].pending_errors.retain(|pending| pending.initiator != initiator);
    }
}

/// Handles RNR for a resync packet. The peer is there, so the packet goes again after a back-off.
pub(crate) fn on_rnr(peers: &mut PeerTable, id: PeerId) {
    let peer = peers.schedule(id);
    peer.backoff.start();
    peer.state.resync().into_iter().for_each(|resync| resync.step = ResyncStep::Due);
}

/// Handles the successful CQE of a resync packet.
pub(crate) fn on_delivered(ep: &mut BaseEp, id: PeerId) {
    if let Some(resync) = ep.peers[id].state.resync().filter(|it| it.step == ResyncStep::Posted) {
        (resync.step, resync.deliveries) =
            (ResyncStep::Delivered, resync.deliveries.saturating_add(1));
        ep.monitor.watch(id);
        try_reconnect(ep, id);
    }
}

/// Repeats a delivered resync packet that was not acknowledged within a probe interval. Its CQE shows
/// whether the peer is still there.
pub(super) fn on_ack_timeout(engine: &mut Engine, id: PeerId) {
    let ep = &mut engine.ep;
    let lacks_handshake = ep.peers[id].features().is_none();
    let Some(resync) = ep.peers.schedule(id).state.resync() else { return };
    if lacks_handshake
        && ep.settings.probe_interval.saturating_mul(resync.deliveries) > ep.settings.peer_timeout
    {
        // The C provider does not repeat a handshake that was lost.
        let why = "the peer takes packets again, but sends no handshake: is it polling?";
        let error = ep.error(id, Fault::UNRESPONSIVE, Some(why));
        on_unreachable(engine, id, error);
    } else if resync.step == ResyncStep::Delivered {
        resync.step = ResyncStep::Due;
    }
}

/// Marks an unresponsive peer as connected, if its resync packet is delivered and no
/// acknowledgement is awaited.
pub(crate) fn try_reconnect(ep: &mut BaseEp, id: PeerId) {
    let peer = &mut ep.peers[id];
    let can_ack = peer.may_have(Features::RESYNC);
    let is_done = |it: &mut Resync| it.step == ResyncStep::Delivered && !(it.awaits_ack && can_ack);
    if !peer.state.resync().is_some_and(is_done) {
        return;
    }
    // A THROTTLE, a query or a notice may have been among the lost packets.
    let epoch = peer.our_throttle_serial;
    peer.control_queue.extend((epoch != 0).then_some(Control::Throttle(epoch)));
    peer.msg_id_sync.is_query_posted = false;
    ep.peers.set_state(id, State::Connected);
    rail::repeat_notices(ep, id);
    peer_error::send_pending(ep, id);
}
