//! Keeps `msg_id`s in step with a peer that runs the C provider, when either end removes the
//! other's address.
//!
//! Such a peer forgets this endpoint on `fi_av_remove`, and then sends and expects id 0. It keeps
//! its ids if only this endpoint removes its address. No packet announces either, but there are signs:
//!
//! | The peer | So |
//! |---|---|
//! | uses an id again | its own ids have restarted |
//! | sends a second handshake | it has forgotten this endpoint, and then heard from it |
//! | sends its raw address after its handshake | it may have forgotten this endpoint |
//! | answers queries and sends no new handshake | it still knows this endpoint |
//!
//! A query is an empty RTW that asks for a RECEIPT. None of this is used between two efa-rs endpoints.

use efa_core::{Error, Fault};

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::{Peer, PeerId, PeerTable};
use crate::rx::Rx;
use crate::scheduler::control::Control;
use crate::wire::{Body, Rtm, Transfer};

/// What is uncertain about the `msg_id`s of one peer.
#[derive(Debug, Default)]
pub(crate) struct MsgIdSync {
    /// Why the peer waits for an id that will never come. No later message could be delivered.
    pub(crate) gap: Option<Error>,
    /// How many more queries the peer must answer to show that it still knows this endpoint.
    pub(crate) queries_left: u8,
    pub(super) is_query_posted: bool,
    /// Numbers the queries, so that a late RECEIPT is not taken for that of the latest.
    query_serial: u8,
    /// The peer's packets have shown a restart that its next handshake will show again.
    has_restarted_receives: bool,
    /// The id that was expected from the peer before its last restart.
    old_next_recv_id: u32,
    /// The id for which reordered messages were waiting at the monitor's last check.
    missing_id: Option<u32>,
}

impl MsgIdSync {
    /// A RECEIPT can overtake a handshake that was posted before it, so two queries are needed.
    const QUERIES: u8 = 2;

    /// Holds new messages back until it is known which id the peer expects.
    pub(crate) fn start_queries(&mut self) {
        (self.queries_left, self.is_query_posted) = (Self::QUERIES, false);
    }

    /// Returns the `send_id` of the latest query. No pool grows large enough to use it.
    fn query_id(&self) -> u32 {
        u32::MAX - u32::from(self.query_serial)
    }

    pub(crate) fn is_query_id(send_id: u32) -> bool {
        send_id >= u32::MAX - u32::from(u8::MAX)
    }

    /// Whether the peer expects the id that this endpoint would send next.
    pub(crate) fn is_in_sync(&self) -> bool {
        self.gap.is_none() && self.queries_left == 0
    }
}

/// Handles a packet whose `msg_id` was used before. A device delivers no packet twice, so if the
/// packet starts a message, the peer's ids have restarted.
#[cold]
pub(crate) fn on_used_id(rx: &mut Rx, peer: &mut Peer, id: PeerId, msg_id: u32, body: &Body) {
    let is_unfinished =
        |&rxe| rx.rxes.get(rxe).is_none_or(|rxe| rxe.reassembly.received < rxe.reassembly.granted);
    let starts_message = match body {
        Body::Rtm(Rtm { transfer, .. }) => match transfer {
            Transfer::LongCts { after_read_nack, .. } => !after_read_nack,
            Transfer::Medium { .. } | Transfer::LongRead { runt: Some(_), .. } => {
                !rx.rxe_map.get(&(id, msg_id)).is_some_and(is_unfinished)
            }
            _ => true,
        },
        other => matches!(other, Body::Rta(_)),
    };
    if starts_message && !peer.keeps_msg_ids() && peer.state.final_error().is_none() {
        restart_receives(rx, peer, id);
        peer.msg_id_sync.has_restarted_receives = true;
    }
}

fn restart_receives(rx: &mut Rx, peer: &mut Peer, id: PeerId) {
    peer.msg_id_sync.old_next_recv_id = std::mem::take(&mut peer.next_recv_id);
    peer.msg_id_sync.missing_id = None;
    rx.rxe_map.retain(|(sender, _), rxe| *sender != id || rx.rxes.get(*rxe).is_some());
}

/// Handles a REQ packet with the raw address from a peer that was already sent a handshake.
#[cold]
pub(crate) fn on_raw_addr(ep: &mut BaseEp, id: PeerId, body: &Body) {
    let peer = &mut ep.peers[id];
    let requests_handshake = matches!(body, Body::Rtw(rtw) if rtw.target.is_empty());
    let may_have_forgotten = peer.features().is_some() && peer.msg_id_sync.queries_left == 0;
    if peer.keeps_msg_ids() || !(may_have_forgotten || requests_handshake) {
        return;
    }
    if may_have_forgotten {
        peer.start_msg_id_queries(ep.addr);
        peer.msg_id_sync.has_restarted_receives |= body.msg_id().is_some();
        ep.peers.uncache(id);
    }
    ep.peers.queue_control(id, Control::Handshake);
}

/// Handles a second handshake, which shows that the peer has forgotten this endpoint.
#[cold]
pub(crate) fn on_second_handshake(rx: &mut Rx, ep: &mut BaseEp, id: PeerId) {
    ep.peers.queue_control(id, Control::Handshake);
    let peer = &mut ep.peers[id];
    if !std::mem::take(&mut peer.msg_id_sync.has_restarted_receives) {
        restart_receives(rx, peer, id);
    }
    if peer.msg_id_sync.queries_left > 0 || peer.next_send_id == 0 {
        (peer.next_send_id, peer.msg_id_sync.gap, peer.msg_id_sync.queries_left) = (0, None, 0);
        return;
    }
    // The packet that the peer answered may be a message, which it now holds for ever under the old id.
    let why = "the peer has the C provider, and has removed this endpoint's address: \
               messages sent to it since then are lost";
    let error = ep.error(id, Fault::DISOWNED, Some(why));
    ep.completions.report_async_error(error.clone());
    ep.completions.record_lost(error.clone());
    mark_gap(&mut ep.peers, id, error);
}

/// Fails all later messages and atomics to a peer that waits for an id which will never come.
pub(crate) fn mark_gap(peers: &mut PeerTable, id: PeerId, error: Error) {
    peers[id].msg_id_sync.gap.get_or_insert(error);
    peers.uncache(id);
}

/// Queues the next query to a scheduled peer. Returns `false` if one is already under way.
pub(crate) fn queue_query(peer: &mut Peer) -> bool {
    let sync = &mut peer.msg_id_sync;
    let is_new = !std::mem::replace(&mut sync.is_query_posted, true);
    if is_new {
        sync.query_serial = sync.query_serial.wrapping_add(1);
        peer.control_queue.push_back(Control::MsgIdQuery(sync.query_id()));
    }
    is_new
}

pub(crate) fn on_query_receipt(ep: &mut BaseEp, id: PeerId, send_id: u32) {
    let peer = ep.peers.schedule(id);
    let sync = &mut peer.msg_id_sync;
    if send_id == sync.query_id() && std::mem::take(&mut sync.is_query_posted) {
        sync.queries_left = sync.queries_left.saturating_sub(1);
        peer.update_sender_headers(ep.addr);
    }
}

/// Skips an id that has been missing for a probe interval since a restart. A new message that
/// overtook id 0 may have been taken for the next one of the old sequence, and its id then never comes.
pub(super) fn skip_ids_taken_before_restart(engine: &mut Engine, id: PeerId) {
    let peer = &mut engine.ep.peers[id];
    let (next, limit) = (peer.next_recv_id, peer.msg_id_sync.old_next_recv_id);
    if peer.reordered > 0 && next < limit && peer.msg_id_sync.missing_id.replace(next) == Some(next)
    {
        engine.skip_missing(id, engine.reorder.msg_ids(id).fold(limit, u32::min));
    }
}
