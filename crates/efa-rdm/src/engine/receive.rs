//! The general path of an arriving packet: identifies its sender, and restores `msg_id` order.

use efa_core::{Addr, Fault};
use efa_device::{Origin, Reader};

use crate::engine::Engine;
use crate::peer::{Liveness, PeerId, State};
use crate::proto;
use crate::proto::{PacketError, PacketResult, backlog};
use crate::recovery::{msg_id_sync, resync, teardown};
use crate::scheduler::control::Control;
use crate::wire::{Body, Handshake, Header};

impl Engine {
    #[inline(never)]
    pub(crate) fn receive(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        let mut payload = packet;
        let Header { body, sender } = match Header::parse(&mut payload) {
            Ok(header) => header,
            Err(malformed) => return self.drop_packet(&from, &malformed),
        };
        let Some(id) = self.ep.peers.identify(&from, &sender) else {
            return self.drop_packet(&from, &"its sender is unknown");
        };
        self.ep.monitor.is_armed = true;
        let peer = &mut self.ep.peers[id];
        (*from.peer_hint, peer.liveness) = (peer.hint, Liveness::Heard);
        match peer.state {
            // Any first packet, even a handshake, is answered with a handshake (section 2.1).
            State::Unknown => {
                peer.state = State::Connected;
                self.ep.peers.queue_control(id, Control::Handshake);
            }
            State::Connected if sender.raw_addr.is_some() => {
                msg_id_sync::on_raw_addr(&mut self.ep, id, &body)
            }
            State::Connected | State::Gone { .. } => {}
            State::Unresponsive(_) => resync::retry(&mut self.ep.peers, id),
            State::Banned { .. } => {
                // Two endpoints that have banned each other must not tell each other so for ever.
                if !matches!(body, Body::Handshake(Handshake { resync: Some(it), .. }) if it.prov_errno != 0)
                {
                    teardown::repeat_ban(&mut self.ep.peers, id);
                }
                return self.drop_packet(&from, &"its sender is banned");
            }
        }
        let backlog_before = backlog::bytes(self);
        let result = match body.msg_id() {
            Some(msg_id) => self.receive_in_order(id, msg_id, &body, packet, payload),
            None => proto::dispatch(self, id, &body, payload),
        };
        if let Err(error @ (PacketError::Stale(why) | PacketError::Fatal(why))) = result {
            self.drop_packet(&from, &why);
            self.ban_if_fatal(id, error);
        }
        backlog::limit(self, id, backlog_before);
    }

    #[cold]
    fn drop_packet(&mut self, from: &Origin<'_>, why: &dyn std::fmt::Display) {
        self.ep.bad_packets += 1;
        if self.ep.bad_packets.is_power_of_two() {
            let from =
                Addr { gid: *from.gid, qpn: from.qpn, connid: from.connid.unwrap_or(0), host: 0 };
            tracing::warn!(%from, so_far = self.ep.bad_packets, "dropped a packet: {why}");
        }
    }

    fn ban_if_fatal(&mut self, id: PeerId, error: PacketError) {
        if let PacketError::Fatal(why) = error {
            teardown::ban(self, id, self.ep.error(id, Fault::BAD_RESPONSE, Some(why)));
        }
    }

    /// Starts messages and atomics in the order of their ids (section 3.2).
    fn receive_in_order(
        &mut self,
        id: PeerId,
        msg_id: u32,
        body: &Body,
        packet: Reader<'_>,
        payload: Reader<'_>,
    ) -> PacketResult {
        if self.ep.peers[id].distance_to(msg_id) < 0 {
            msg_id_sync::on_used_id(&mut self.rx, &mut self.ep.peers[id], id, msg_id, body);
        }
        if self.ep.peers[id].distance_to(msg_id) > 0 {
            self.reorder.hold(&mut self.ep.peers[id], (id, msg_id), packet);
            self.ep.traffic.most_reordered = self.ep.traffic.most_reordered.max(self.reorder.len());
            return Ok(());
        }
        proto::dispatch(self, id, body, payload)?;
        while self.replay_next(id)? {}
        Ok(())
    }

    /// Stops waiting for the missing ids before `until`, and handles the messages held behind them.
    #[cold]
    pub(crate) fn skip_missing(&mut self, id: PeerId, until: u32) {
        let first = self.ep.peers[id].next_recv_id;
        let held = self.reorder.msg_ids(id).map(|msg_id| msg_id.wrapping_sub(first));
        let mut held: Vec<_> = held.filter(|&ahead| ahead < until.wrapping_sub(first)).collect();
        held.sort_unstable();
        let replay = |engine: &mut Self| {
            for ahead in held {
                engine.ep.peers[id].next_recv_id = first.wrapping_add(ahead);
                engine.replay_next(id)?;
            }
            engine.ep.peers[id].next_recv_id = until;
            while engine.replay_next(id)? {}
            Ok(())
        };
        replay(self).unwrap_or_else(|error| self.ban_if_fatal(id, error));
    }

    /// Handles the held packets of the peer's next message. Returns `false` if there are none.
    fn replay_next(&mut self, id: PeerId) -> PacketResult<bool> {
        let Some(mut packets) = self.reorder.take_next(&mut self.ep.peers[id], id) else {
            return Ok(false);
        };
        let mut result = Ok(true);
        while let Some((_, bytes)) = self.reorder.pkes.detach(&mut packets) {
            let mut payload = Reader::from(&bytes[..]);
            if let Ok(Header { body, .. }) = Header::parse(&mut payload)
                && let Err(fatal @ PacketError::Fatal(_)) =
                    proto::dispatch(self, id, &body, payload)
            {
                result = Err(fatal);
            }
            self.reorder.pkes.recycle(bytes);
        }
        result
    }
}
