//! Ends all operations with a peer that has failed for good: it has exited, or it is banned.

use efa_core::{Addr, CqEntry, Error, Fault, Flags};
use efa_device::PostError;
use efa_device::internal::Port;

use crate::base_ep::fault_of;
use crate::engine::Engine;
use crate::peer::{PeerId, PeerTable, State};
use crate::proto::handshake;
use crate::scheduler::control;
use crate::wire::ResyncHeader;
use crate::work_request::{Owner, PostResult};

/// Handles the device's report that the peer at `addr` has exited or closed. With `is_drained`,
/// that peer's last packet has been reported too.
pub(crate) fn on_peer_exit(engine: &mut Engine, addr: &Addr, fault: Fault, is_drained: bool) {
    if let Some(id) = engine.ep.peers.find(addr) {
        mark_gone(engine, id, engine.ep.error(id, fault, None), is_drained);
    }
}

/// Fails the local operations with a peer that has exited. Unless `is_drained`, its packets may still
/// be in flight, and receives fail only after it has been silent for a probe interval.
#[cold]
pub(crate) fn mark_gone(engine: &mut Engine, id: PeerId, error: Error, is_drained: bool) {
    let Engine { ep, tx, .. } = engine;
    let (error, is_drained) = match &ep.peers[id].state {
        State::Gone { error, is_drained: was_drained } => {
            (error.clone(), is_drained || *was_drained)
        }
        State::Banned { error, .. } => (error.clone(), true),
        _ => {
            tracing::info!("{error}");
            (error, is_drained)
        }
    };
    ep.peers.set_state(id, State::Gone { error: error.clone(), is_drained });
    tx.fail_peer(ep, id, |_| true, &error);
    if is_drained { fail_receives(engine, id, &error) } else { ep.monitor.watch(id) }
}

/// Fails all operations with a peer that has broken the protocol or a limit, and drops its later packets.
#[cold]
pub(crate) fn ban(engine: &mut Engine, id: PeerId, error: Error) {
    let Engine { ep, tx, .. } = engine;
    if ep.peers[id].state.final_error().is_none() {
        tracing::info!("{error}");
        ep.peers.set_state(id, State::Banned { error: error.clone(), must_notify: true });
    }
    tx.fail_peer(ep, id, |_| true, &error);
    fail_receives(engine, id, &error);
}

/// Schedules another notification to a banned peer that seems to have missed the last one.
pub(crate) fn repeat_ban(peers: &mut PeerTable, id: PeerId) {
    if let State::Banned { must_notify, .. } = &mut peers.schedule(id).state {
        *must_notify = true;
    }
}

/// Fails everything that waits for a packet from a peer that will send no more.
fn fail_receives(Engine { ep, rx, reorder, .. }: &mut Engine, id: PeerId, error: &Error) {
    rx.fail_peer(ep, id, error);
    rx.unmap_peer(id);
    reorder.clear_peer(&mut ep.peers[id], id);
    rx.recvs.fail_directed(id, error, &mut ep.completions);
}

/// Bans every peer after a CQ overrun. Any CQE may have been lost, so the error goes both to the
/// completion queue and to the event queue.
#[cold]
pub(crate) fn on_cq_overrun(engine: &mut Engine) {
    let (ep, fault) = (&mut engine.ep, Fault::OVERRUN);
    let error = Error::from(efa_core::PeerError::new(ep.addr, ep.addr, fault, None));
    let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
    ep.completions.finish_rx(entry.failed(error.clone()), true);
    ep.completions.report_async_error(error);
    ep.peers.ids().into_iter().for_each(|id| ban(engine, id, engine.ep.error(id, fault, None)));
}

/// Takes the scheduler's turn of a failed peer: fails what is queued for it, notifies it if it is
/// banned, and releases its path.
#[cold]
pub(crate) fn serve(engine: &mut Engine, port: &mut Port, id: PeerId, error: &Error) -> PostResult {
    engine.tx.fail_peer(&mut engine.ep, id, |_| true, error);
    control::drop_queued(engine, id, |_, _| true, error);
    let peer = &mut engine.ep.peers[id];
    (peer.backoff, peer.pending_errors) = Default::default();
    if let State::Banned { must_notify: true, .. } = peer.state {
        if let Err(full @ (PostError::RouteFull | PostError::QueueFull)) =
            post_ban(engine, port, id, error)
        {
            return Err(full);
        }
        if let State::Banned { must_notify, .. } = &mut engine.ep.peers[id].state {
            *must_notify = false;
        }
    }
    engine.ep.path_release(port, id);
    Ok(())
}

/// Posts a handshake whose resync header says why the peer is banned. The C provider sees a plain
/// handshake, whose CQE still shows whether that peer is there.
fn post_ban(engine: &mut Engine, port: &mut Port, id: PeerId, error: &Error) -> PostResult {
    if engine.ep.peers[id].path.is_none()
        && let Err(efa_device::Error::Unreachable { .. }) = engine.ep.path_alloc(port, id)
    {
        mark_gone(engine, id, error.clone(), true);
    }
    let header = ResyncHeader { prov_errno: fault_of(error).0, ..Default::default() };
    let packet = handshake::packet(&engine.ep, Some(header));
    control::post_header(&mut engine.tx.wrs, &engine.ep, port, id, packet, Owner::Probe)
}
