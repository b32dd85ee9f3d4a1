//! What the device reports: who sent each packet, and putting their messages in order.

use efa_core::{Addr, Fault};
use efa_device::{Origin, Reader, Sink};

use super::Engine;
use crate::Subprotocol;
use crate::peer::{Admission, Control, Liveness, PeerId, State};
use crate::pool::Id;
use crate::wire::{Body, Handshake, Header, Sender};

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
        self.on_gone(peer, Fault::RESET, true);
    }

    fn closed(&mut self, peer: &Addr) {
        self.on_gone(peer, Fault::NO_QP, true);
    }

    fn unreachable(&mut self, peer: &Addr, has_closed: bool) {
        self.on_gone(peer, if has_closed { Fault::NO_QP } else { Fault::RESET }, false);
    }

    fn unread(&mut self, peer: &Addr, packet: Reader<'_>) {
        self.peers.find(peer).into_iter().for_each(|id| self.on_unread(id, packet));
    }

    fn overrun(&mut self) {
        self.on_overrun();
    }
}

impl Engine {
    #[cold]
    #[inline(never)]
    fn written_by_stranger(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let peer = self
            .peers
            .remembered(&from, None)
            .or_else(|| self.peers.identify(&from, &Sender::default()));
        peer.into_iter().for_each(|id| self.resync_again(id));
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
        let id =
            self.peers.remembered(&from, connid).or_else(|| self.peers.identify(&from, &sender));
        let Some(id) = id else { return self.drop_packet(&from, &"its sender is unknown") };
        let peer = &mut self.peers[id];
        (*from.peer_hint, peer.liveness, self.is_watching) =
            (peer.peer_hint, Liveness::Heard, true);
        if peer.state.admission() == Admission::PostFailed {
            // Two ends that have banned each other must not tell each other so for ever.
            if !matches!(body, Body::Handshake(Handshake { resync: Some(it), .. }) if it.prov_errno != 0)
            {
                self.repeat_ban(id);
            }
            return self.drop_packet(&from, &"its sender is banned");
        }
        match peer.state {
            // Any first packet, even a handshake, is answered with one (section 2.1).
            State::Unknown => {
                peer.state = State::Connected;
                self.peers.wake(id).control.push_back(Control::Handshake);
            }
            State::Connected if sender.raw_addr.is_some() => self.on_raw_addr(id, &body),
            State::Unresponsive(_) => self.resync_again(id),
            _ => {}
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
            Body::Accessed(accessed) => {
                self.on_accessed(id, accessed);
                Ok(())
            }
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
        if (msg_id.wrapping_sub(self.peers[id].next_recv_id) as i32) < 0 {
            self.on_used_id(id, msg_id, body);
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

    /// Stops waiting for the ids before `until` that have not come, and handles the held messages
    /// that were waiting for them.
    #[cold]
    pub(super) fn skip_missing(&mut self, id: PeerId, until: u32) {
        let first = self.peers[id].next_recv_id;
        let held = self.early.keys().filter(|key| key.0 == id).map(|key| key.1.wrapping_sub(first));
        let mut held: Vec<_> = held.filter(|&ahead| ahead < until.wrapping_sub(first)).collect();
        held.sort_unstable();
        let replay = |engine: &mut Self| {
            for ahead in held {
                engine.peers[id].next_recv_id = first.wrapping_add(ahead);
                engine.replay_next(id)?;
            }
            engine.peers[id].next_recv_id = until;
            while engine.peers[id].early > 0 && engine.replay_next(id)? {}
            Ok(())
        };
        if let Err(Bad::Fatal(why)) = replay(self) {
            self.ban(id, self.peer_error(id, Fault::BAD_RESPONSE, Some(why)));
        }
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
