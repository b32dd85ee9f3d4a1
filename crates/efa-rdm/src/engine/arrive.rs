//! What the device reports: who sent each packet, and putting their messages in order.

use efa_core::{Addr, Fault};
use efa_device::{Origin, Reader, Sink};

use super::Engine;
use crate::Subprotocol;
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::wire::{Body, Header, Sender};

/// Why a well-formed packet is dropped.
pub(super) enum Bad {
    /// It may be late, and dropping it leaves nobody waiting.
    Stray(&'static str),
    /// Dropping it leaves a message unfinished, so the peer fails.
    Fatal(&'static str),
}

impl Sink for Engine {
    #[inline(always)]
    fn received(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        if self.receive_next(&from, packet).is_none() {
            std::hint::cold_path();
            self.receive(from.rebuilt(), packet);
        }
    }

    #[inline(always)]
    fn completed(&mut self, token: u64, result: Result<(), Fault>, unsent: Reader<'_>) {
        self.on_completion(Id::from_wire(token as u32), result, unsent);
    }

    #[inline(always)]
    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let Some(peer) = self.peers.recall(&from, None) else {
            return self.written_by_stranger(from.rebuilt(), len, immediate);
        };
        self.note_written(Subprotocol::RdmaWrite, Some(peer), len, Some(immediate.into()));
    }

    fn gone(&mut self, peer: &Addr) {
        self.on_gone(peer, Fault::RESET);
    }

    fn closed(&mut self, peer: &Addr) {
        self.on_gone(peer, Fault::NO_QP);
    }

    fn overrun(&mut self) {
        self.on_overrun();
    }
}

impl Engine {
    #[cold]
    #[inline(never)]
    fn written_by_stranger(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let peer = self.peers.identify(&from, &Sender::default());
        self.note_written(Subprotocol::RdmaWrite, peer, len, Some(immediate.into()));
    }

    #[inline(never)]
    pub(super) fn receive_any(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        let mut payload = packet;
        let Header { body, sender } = match Header::parse(&mut payload) {
            Ok(header) => header,
            Err(malformed) => return self.drop_packet(&from, &malformed),
        };
        let connid = sender.any_connid();
        let id = self.peers.recall(&from, connid).or_else(|| self.peers.identify(&from, &sender));
        let Some(id) = id else { return self.drop_packet(&from, &"its sender is unknown") };
        let peer = &mut self.peers[id];
        (*from.memo, peer.is_heard, self.is_watching) = (peer.memo, true, true);
        if peer.failure.is_some() {
            if !self.hear_failed(id, &body) {
                return self.drop_packet(&from, &"its sender has failed");
            }
        // Any first packet, even a handshake, is answered with one (section 2.1).
        } else if !std::mem::replace(&mut peer.is_greeted, true) {
            self.peers.wake(id).control.push_back(Control::Handshake);
        }
        let result = match body.msg_id() {
            Some(msg_id) => self.order(id, msg_id, &body, packet, payload),
            None => self.dispatch(id, &body, payload),
        };
        match result {
            Ok(()) => {}
            Err(Bad::Stray(why)) => self.drop_packet(&from, &why),
            Err(Bad::Fatal(why)) => {
                self.drop_packet(&from, &why);
                self.ban(id, self.peer_error(id, Fault::BAD_RESPONSE, Some(why)));
            }
        }
        self.check_backlog(id);
    }

    #[inline]
    fn dispatch(&mut self, id: PeerId, body: &Body, payload: Reader<'_>) -> Result<(), Bad> {
        match body {
            Body::Rtm(rtm) => self.on_rtm(id, rtm, payload),
            Body::Rtw(rtw) => self.on_rtw(id, rtw, payload),
            Body::Rtr(rtr) => self.on_rtr(id, rtr),
            Body::Rta(rta) => self.on_rta(id, rta, payload),
            Body::CtsData(data) => self.on_cts_data(id, data, payload),
            Body::Cts(cts) => self.on_cts(id, cts),
            Body::ReadRsp(answer) => self.on_read_rsp(id, answer, payload),
            Body::AtomRsp(answer) => self.on_atom_rsp(id, answer, payload),
            Body::Receipt(receipt) => self.on_receipt(id, receipt),
            Body::Eor(ids) => self.on_eor(id, ids),
            Body::ReadNack(ids) => self.on_read_nack(id, ids),
            Body::Fetched(ids) => self.on_fetched(id, ids),
            Body::Confirm(ids) => self.on_confirm(id, ids),
            Body::PeerError(news) => self.on_peer_error(id, news),
            Body::Throttle(throttle) => {
                self.on_throttle(id, throttle);
                Ok(())
            }
            Body::Handshake(handshake) => {
                self.on_handshake(id, handshake);
                Ok(())
            }
        }
    }

    #[cold]
    fn drop_packet(&mut self, from: &Origin<'_>, why: &dyn std::fmt::Display) {
        self.bad_packets += 1;
        if self.bad_packets.is_power_of_two() {
            let from =
                Addr { gid: *from.gid, qpn: from.qpn, connid: from.connid.unwrap_or(0), host: 0 };
            tracing::warn!(%from, so_far = self.bad_packets, "dropped a packet: {why}");
        }
    }

    /// Messages and atomics begin in the order of their ids, at any distance from the one expected.
    fn order(
        &mut self,
        id: PeerId,
        msg_id: u32,
        body: &Body,
        packet: Reader<'_>,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        // A sender need not poll again, so its message cannot wait for its handshake.
        if self.peers[id].doubt.is_some_and(|next| msg_id < next)
            && !self.begun.contains_key(&(id, msg_id))
        {
            self.peers[id].next_recv_id = 0;
            self.end_doubt(id, true);
        }
        let peer = &mut self.peers[id];
        if (msg_id.wrapping_sub(peer.next_recv_id) as i32) > 0 {
            let packets = self.early.entry((id, msg_id)).or_insert_with(|| {
                peer.early += 1;
                Default::default()
            });
            self.pkes.alloc(packets, 0, packet);
            self.traffic.most_reordered = self.traffic.most_reordered.max(self.early.len());
            return Ok(());
        }
        self.dispatch(id, body, payload)?;
        while self.peers[id].early > 0 && self.replay_next(id)? {}
        Ok(())
    }

    /// Ends a peer's [doubt](crate::peer::Peer::doubt).
    #[cold]
    pub(super) fn end_doubt(&mut self, id: PeerId, has_restarted: bool) {
        let peer = &mut self.peers[id];
        let Some(at_removal) = peer.doubt.take().filter(|_| has_restarted) else { return };
        // Messages that have come since then had the new ids.
        if peer.next_recv_id == at_removal {
            peer.next_recv_id = 0;
        }
        (peer.next_send_id, peer.is_greeted) = (0, true);
        self.peers.wake(id).control.push_back(Control::Handshake);
    }

    /// Handles the held packets of the message whose turn it is. `false` if none has come.
    fn replay_next(&mut self, id: PeerId) -> Result<bool, Bad> {
        let next = (id, self.peers[id].next_recv_id);
        let Some(mut packets) = self.early.remove(&next) else { return Ok(false) };
        self.peers[id].early -= 1;
        let mut result = Ok(());
        while let Some((_, bytes)) = self.pkes.detach(&mut packets) {
            let mut payload = Reader::from(&bytes[..]);
            if let Ok(Header { body, .. }) = Header::parse(&mut payload)
                && let Err(fatal @ Bad::Fatal(_)) = self.dispatch(id, &body, payload)
            {
                result = Err(fatal);
            }
            self.pkes.recycle(bytes);
        }
        result.map(|()| true)
    }

    /// Uses up `msg_id`, which must be the peer's next.
    pub(super) fn take_turn(&mut self, id: PeerId, msg_id: u32) -> Result<(), Bad> {
        let next = &mut self.peers[id].next_recv_id;
        if *next != msg_id {
            return Err(Bad::Stray("its message id is used up"));
        }
        *next = msg_id.wrapping_add(1);
        Ok(())
    }
}

/// The `len` bytes that a packet claims to have.
pub(super) fn segment(mut rest: Reader<'_>, len: u64) -> Result<Reader<'_>, Bad> {
    let payload = usize::try_from(len).ok().and_then(|len| rest.take(len));
    payload.ok_or(Bad::Fatal("the peer sent a segment shorter than it claims"))
}
