//! What the device reports: who sent each packet, and putting their messages in order.

use efa_core::{Addr, Fault, Iovs};
use efa_device::{Origin, Reader, Sink};

use super::Engine;
use crate::matcher::Label;
use crate::msg::Envelope;
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::recv::Recv;
use crate::txe::{Stage, Txe};
use crate::wire::{Body, Cts, Features, Handshake, Header, PlainEager, Receipt, Rtm};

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
        if self.receive_at_once(&from, packet).is_none() {
            self.receive(from, packet);
        }
    }

    #[inline(always)]
    fn completed(&mut self, token: u64, result: Result<(), Fault>, unsent: Reader<'_>) {
        self.on_completion(Id::from_wire(token as u32), result, unsent);
    }

    fn written(&mut self, from: Origin<'_>, _: usize, _: u32) {
        self.drop_packet(&from, &"a remote write's immediate has no completion queue");
    }

    fn gone(&mut self, peer: &Addr) {
        self.on_gone(peer);
    }
}

impl Engine {
    /// The usual packet: a whole message, next in order, from a known peer, for a posted receive.
    /// With `None` nothing has changed.
    #[inline(always)]
    fn receive_at_once(&mut self, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
        let (PlainEager { msg_id, tag, cq_data }, connid) = PlainEager::parse(&mut packet)?;
        let (id, peer) = self.peers.expecting(from, connid, msg_id)?;
        let label = Label { tag: tag.unwrap_or(0), source: id.0 };
        let recv = self.matchers[usize::from(tag.is_some())].take_posted_if(label, Recv::single)?;
        peer.next_recv_id = msg_id.wrapping_add(1);
        recv.iovs.copy_in(0, packet);
        let source = self.peers.fi_addr(id).known();
        recv.complete(
            Envelope { len: packet.len(), tag, data: cq_data, source },
            &mut self.completions,
        );
        Some(())
    }

    #[inline(never)]
    fn receive(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        let mut payload = packet;
        let Header { body, sender } = match Header::parse(&mut payload) {
            Ok(header) => header,
            Err(malformed) => return self.drop_packet(&from, &malformed),
        };
        let connid = sender.any_connid();
        let id = self.peers.recall(&from, connid).or_else(|| self.peers.identify(&from, &sender));
        let Some(id) = id else { return self.drop_packet(&from, &"its sender is unknown") };
        *from.memo = id.0 + 1;
        if self.peers[id].is_banned {
            return self.drop_packet(&from, &"its sender has failed");
        }
        // Any first packet, even a handshake, is answered with one (section 2.1).
        if !std::mem::replace(&mut self.peers[id].is_greeted, true) {
            self.peers.wake(id).control.push_back(Control::Handshake);
        }
        match self.dispatch(id, &body, packet, payload) {
            Ok(()) => {}
            Err(Bad::Stray(why)) => self.drop_packet(&from, &why),
            Err(Bad::Fatal(why)) => {
                self.drop_packet(&from, &why);
                self.fail_peer(id, self.peer_error(id, Fault::BAD_RESPONSE, Some(why)));
            }
        }
    }

    #[inline]
    fn dispatch(
        &mut self,
        id: PeerId,
        body: &Body,
        packet: Reader<'_>,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        match body {
            Body::Rtm(rtm) => self.on_rtm(id, rtm, packet, payload),
            Body::CtsData(data) => self.on_cts_data(id, data, payload),
            Body::Cts(cts) => self.on_cts(id, cts),
            Body::Receipt(receipt) => self.on_receipt(id, receipt),
            Body::Eor(ids) => self.on_eor(id, ids),
            Body::ReadNack(ids) => self.on_read_nack(id, ids),
            Body::Handshake(handshake) => {
                self.on_handshake(id, handshake);
                Ok(())
            }
            // An empty write only asks for the handshake.
            Body::Rtw(write) if write.target.is_empty() => Ok(()),
            // It has a place in the order of messages, so none after it could be delivered.
            Body::Rta(_) => Err(Bad::Fatal("the peer sent an atomic, which this endpoint lacks")),
            _ => Err(Bad::Stray("this endpoint does not offer its operation")),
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

    /// Messages begin in the order of their ids, at any distance from the one expected.
    fn on_rtm(
        &mut self,
        id: PeerId,
        rtm: &Rtm,
        packet: Reader<'_>,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        let peer = &mut self.peers[id];
        if (rtm.msg_id.wrapping_sub(peer.next_recv_id) as i32) > 0 {
            let packets = self.early.entry((id, rtm.msg_id)).or_insert_with(|| {
                peer.early += 1;
                Default::default()
            });
            self.pkes.alloc(packets, 0, packet);
            return Ok(());
        }
        self.on_rtm_in_order(id, rtm, payload)?;
        while self.peers[id].early > 0 && self.replay_next(id)? {}
        Ok(())
    }

    /// Handles the held packets of the message whose turn it is. `false` if none has come.
    fn replay_next(&mut self, id: PeerId) -> Result<bool, Bad> {
        let next = (id, self.peers[id].next_recv_id);
        let Some(mut packets) = self.early.remove(&next) else { return Ok(false) };
        self.peers[id].early -= 1;
        let mut result = Ok(());
        while let Some((_, bytes)) = self.pkes.detach(&mut packets) {
            let mut payload = Reader::from(&bytes[..]);
            if let Ok(Header { body: Body::Rtm(rtm), .. }) = Header::parse(&mut payload)
                && let Err(fatal @ Bad::Fatal(_)) = self.on_rtm_in_order(id, &rtm, payload)
            {
                result = Err(fatal);
            }
            self.pkes.recycle(bytes);
        }
        result.map(|()| true)
    }

    fn on_handshake(&mut self, id: PeerId, handshake: &Handshake) {
        // The first generation of adapters reads only from its own kind.
        let is_first = |version| version == 0xefa0;
        let ours = self.av().domain().device().attr().caps.version;
        let alike =
            handshake.device_version.is_none_or(|theirs| is_first(theirs) == is_first(ours));
        let peer = &mut self.peers[id];
        peer.reads_from_us =
            self.can_read && alike && handshake.features.contains(Features::RDMA_READ);
        peer.features = Some(handshake.features);
        if let Some(path) = &mut peer.path {
            path.choose_sender(self.addr, peer.features);
        }
    }

    /// The send that a peer's packet names.
    pub(super) fn peers_txe(&mut self, peer: PeerId, send_id: u32) -> Result<&mut Txe, Bad> {
        let txe = self.txes.get_mut(Id::from_wire(send_id));
        txe.filter(|txe| txe.peer == peer && txe.error.is_none())
            .ok_or(Bad::Stray("it names no send"))
    }

    fn on_cts(&mut self, id: PeerId, cts: &Cts) -> Result<(), Bad> {
        let txe = self.peers_txe(id, cts.send_id)?;
        if txe.stage != Stage::AwaitingCts || cts.recv_length == 0 {
            return Err(Bad::Fatal("the peer sent a CTS that is empty or out of turn"));
        }
        let until = txe.sent + cts.recv_length.min((txe.len - txe.sent) as u64) as usize;
        txe.stage = Stage::Granted { recv_id: cts.recv_id, until };
        self.peers.wake(id).streams.push_back(Id::from_wire(cts.send_id));
        Ok(())
    }

    fn on_receipt(&mut self, id: PeerId, receipt: &Receipt) -> Result<(), Bad> {
        let txe = self.peers_txe(id, receipt.send_id)?;
        if txe.stage != Stage::Sent || txe.awaits_eor || !std::mem::take(&mut txe.awaits_receipt) {
            return Err(Bad::Stray("it is a receipt for a send that awaits none"));
        }
        self.settle_txe(Id::from_wire(receipt.send_id));
        Ok(())
    }
}
