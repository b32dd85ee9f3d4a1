//! Message ids with a peer that has the C provider, when either end removes the other's address.
//!
//! Such a peer forgets the pair when it removes our address, and then sends and expects id 0. It
//! does not if only we remove its address. Nothing on the wire announces either, but there are signs:
//!
//! | Sign | Shows |
//! |---|---|
//! | It uses an id again | Its own ids have started again |
//! | It sends a second handshake | It has forgotten us, and then heard from us |
//! | It sends its raw address after its handshake | It may have forgotten us |
//! | It answers our queries with no new handshake | It still knows us |

use efa_core::Fault;

use super::Engine;
use crate::peer::{Control, PeerId};
use crate::wire::{Body, Rtm, Transfer};

impl Engine {
    /// Starts to expect id 0 if `body`, which has a used id, begins a message. A device delivers no
    /// packet twice.
    #[cold]
    pub(super) fn on_used_id(&mut self, id: PeerId, msg_id: u32, body: &Body) {
        let is_unfinished =
            |&rxe| self.rxes.get(rxe).is_none_or(|rxe| rxe.flow.received < rxe.flow.granted);
        let begins_message = match body {
            Body::Rtm(Rtm { transfer, .. }) => match transfer {
                Transfer::LongCts { after_read_nack, .. } => !after_read_nack,
                Transfer::Medium { .. } | Transfer::LongRead { runt: Some(_), .. } => {
                    !self.begun.get(&(id, msg_id)).is_some_and(is_unfinished)
                }
                _ => true,
            },
            other => matches!(other, Body::Rta(_)),
        };
        let peer = &self.peers[id];
        if begins_message && !peer.keeps_msg_ids() && peer.state.end().is_none() {
            self.restart_receives(id);
            self.peers[id].numbering.has_restarted_receives = true;
        }
    }

    fn restart_receives(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.numbering.old_next_recv_id = std::mem::take(&mut peer.next_recv_id);
        peer.numbering.missing_id = None;
        self.begun.retain(|(peer, _), rxe| *peer != id || self.rxes.get(*rxe).is_some());
    }

    /// A request with the raw address has come from a peer that was sent our handshake before.
    #[cold]
    pub(super) fn on_raw_addr(&mut self, id: PeerId, body: &Body) {
        let peer = &mut self.peers[id];
        let asks_for_handshake = matches!(body, Body::Rtw(rtw) if rtw.target.is_empty());
        let is_suspect = peer.features().is_some() && peer.numbering.queries_left == 0;
        if peer.keeps_msg_ids() || !(is_suspect || asks_for_handshake) {
            return;
        }
        if is_suspect {
            peer.start_queries(self.addr);
            peer.numbering.has_restarted_receives |= body.msg_id().is_some();
            self.peers.uncache(id);
        }
        self.peers.wake(id).control.push_back(Control::Handshake);
    }

    /// A second handshake has come from a peer that does not keep its ids.
    #[cold]
    pub(super) fn on_forgotten(&mut self, id: PeerId) {
        if !std::mem::take(&mut self.peers[id].numbering.has_restarted_receives) {
            self.restart_receives(id);
        }
        let peer = self.peers.wake(id);
        peer.control.push_back(Control::Handshake);
        if peer.numbering.queries_left > 0 || peer.next_send_id == 0 {
            (peer.next_send_id, peer.numbering.gap, peer.numbering.queries_left) = (0, None, 0);
            return;
        }
        // What it has heard may be a message, which it now holds for ever under the old id.
        let why = "the peer has the C provider, and has removed this endpoint's address: \
                   messages sent to it since then are lost";
        let error = self.peer_error(id, Fault::DISOWNED, Some(why));
        self.completions.report_async_error(error.clone());
        self.completions.record_lost(error.clone());
        self.stall(id, error);
    }

    /// Fails all later messages and atomics to a peer that waits for an id which will not come.
    pub(super) fn stall(&mut self, id: PeerId, error: efa_core::Error) {
        self.peers[id].numbering.gap.get_or_insert(error);
        self.peers.uncache(id);
    }

    /// Queues the next query, unless one is out.
    pub(super) fn query(&mut self, id: PeerId) -> bool {
        let peer = &mut self.peers[id];
        let is_new = !std::mem::replace(&mut peer.numbering.is_query_out, true);
        if is_new {
            peer.numbering.query_serial = peer.numbering.query_serial.wrapping_add(1);
            peer.control.push_back(Control::Query(peer.numbering.query_id()));
        }
        is_new
    }

    pub(super) fn on_query_answer(&mut self, id: PeerId, send_id: u32) {
        let peer = self.peers.wake(id);
        if send_id == peer.numbering.query_id() && std::mem::take(&mut peer.numbering.is_query_out)
        {
            peer.numbering.queries_left = peer.numbering.queries_left.saturating_sub(1);
            peer.choose_sender(self.addr);
        }
    }

    /// After a restart, a new message that overtook id 0 may have passed for the old pair's next.
    /// Its id then never comes again, which shows when it is still missing a probe interval later.
    pub(super) fn skip_ids_taken_before_restart(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let (next, limit) = (peer.next_recv_id, peer.numbering.old_next_recv_id);
        if peer.early > 0 && next < limit && peer.numbering.missing_id.replace(next) == Some(next) {
            let held = self.early.keys().filter(|key| key.0 == id).map(|key| key.1);
            self.skip_missing(id, held.fold(limit, u32::min));
        }
    }
}
