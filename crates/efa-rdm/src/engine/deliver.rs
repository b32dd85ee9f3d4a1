//! A message's way from its first packet to its completion.

use efa_core::internal::{Iovs, MrGuard};
use efa_core::{Access, Error};
use efa_device::Reader;

use super::Engine;
use super::arrive::{Bad, segment};
use crate::Subprotocol;
use crate::fetch::Step;
use crate::matcher::Label;
use crate::peer::{Control, PeerId};
use crate::pool::{Id, POOL_LIMIT};
use crate::recv::Recv;
use crate::rxe::{Dest, Rxe};
use crate::wire::{CtsData, Receipt, Rtm, Runt, Transfer};

impl Engine {
    /// Takes a request packet of the next message, or of one that has begun.
    pub(super) fn on_rtm(
        &mut self,
        peer: PeerId,
        rtm: &Rtm,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        let offset = match rtm.transfer {
            Transfer::Medium { seg_offset, .. }
            | Transfer::LongRead { runt: Some(Runt { seg_offset, .. }), .. } => Some(seg_offset),
            Transfer::LongCts { after_read_nack: true, send_id, receipt, .. } => {
                return self.resume(peer, rtm.msg_id, send_id, receipt);
            }
            _ => None,
        };
        let key = (peer, rtm.msg_id);
        let id = if rtm.msg_id == self.peers[peer].next_recv_id {
            let id = self.begin(peer, rtm, payload.len())?;
            if matches!(rtm.transfer, Transfer::Medium { .. } | Transfer::LongRead { .. }) {
                self.begun.insert(key, id);
            }
            id
        } else {
            *offset.and(self.begun.get(&key)).ok_or(Bad::Stray("its message id is used up"))?
        };
        self.absorb(id, offset.unwrap_or(0), payload)
    }

    /// Goes on by long-CTS with a message that we could not read. It keeps its id and its receive.
    fn resume(
        &mut self,
        peer: PeerId,
        msg_id: u32,
        send_id: u32,
        receipt: bool,
    ) -> Result<(), Bad> {
        let stray = Bad::Stray("it answers no READ_NACK");
        let Some(&id) = self.begun.get(&(peer, msg_id)) else { return Err(stray) };
        let Some(rxe) = self.rxes.get_mut(id) else { return Err(stray) };
        rxe.fetch.take_if(|fetch| fetch.step == Step::Nacked).ok_or(stray)?;
        (rxe.flow.send_id, rxe.wants_receipt) = (send_id, receipt);
        self.settle_rxe(id);
        Ok(())
    }

    pub(super) fn check_rxe_room(&self) -> Result<(), Bad> {
        if self.rxes.len() == POOL_LIMIT {
            return Err(Bad::Fatal(
                "4,194,304 messages are waiting for receives, which is the limit",
            ));
        }
        Ok(())
    }

    /// Matches a message, or queues it as unexpected.
    fn begin(&mut self, peer: PeerId, rtm: &Rtm, payload: usize) -> Result<Id<Rxe>, Bad> {
        self.check_rxe_room()?;
        let mut rxe = Rxe::construct_for_message(peer, rtm, payload).map_err(Bad::Fatal)?;
        self.take_turn(peer, rtm.msg_id)?;
        let (id, label) =
            (self.rxes.next_id(), Label { tag: rtm.tag.unwrap_or(0), source: peer.0 });
        match self.match_posted(rtm.tag, label, rxe.flow.len) {
            Some(recv) => rxe.dest = Dest::Recv(recv),
            None if self.is_removed(peer) => rxe.dest = Dest::Recv(Recv::DISCARD),
            None => self.matcher(rtm.tag).add_unexpected(label, id),
        }
        let how = match rtm.transfer {
            Transfer::Eager { .. } => Subprotocol::Eager,
            Transfer::Medium { .. } => Subprotocol::Medium,
            Transfer::LongCts { .. } => Subprotocol::LongCts,
            Transfer::LongRead { .. } => Subprotocol::LongRead,
        };
        self.traffic.received.note(how, rxe.flow.len);
        self.traffic.most_unexpected = self.traffic.most_unexpected.max(self.unexpected());
        Ok(self.rxes.alloc(rxe))
    }

    pub(super) fn on_cts_data(
        &mut self,
        peer: PeerId,
        data: &CtsData,
        rest: Reader<'_>,
    ) -> Result<(), Bad> {
        let id = Id::from_wire(data.recv_id);
        let is_ready = |rxe: &mut Rxe| rxe.peer == peer && !matches!(rxe.dest, Dest::Unmatched);
        let is_read = !self.rxes.get_mut(id).is_some_and(is_ready);
        if is_read {
            self.peers_txe(peer, data.recv_id)?;
        }
        match segment(rest, data.seg_length)? {
            payload if payload.is_empty() => Err(Bad::Stray("it is an empty segment")),
            payload if is_read => self.on_read_data(peer, data.recv_id, data.seg_offset, payload),
            payload => self.absorb(id, data.seg_offset, payload),
        }
    }

    /// Stores a segment, in its destination or until there is one.
    pub(super) fn absorb(
        &mut self,
        id: Id<Rxe>,
        offset: u64,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        let rxe = self.rxes.get_mut(id).ok_or(Bad::Stray("its message has failed"))?;
        let offset = rxe.flow.accept(offset, payload.len());
        let offset = offset.ok_or_else(|| {
            // So that it fails even if all its bytes were counted before.
            rxe.flow.len = rxe.flow.len.max(rxe.flow.received + 1);
            Bad::Fatal("the peer sent bytes outside its message or its grant")
        })?;
        match &rxe.dest {
            _ if rxe.is_spoiled => {}
            Dest::Recv(recv) => rxe.is_spoiled = recv.iovs.copy_in(offset, payload).is_err(),
            Dest::Window(target) => {
                match MrGuard::new(self.peers.av().domain(), target, Access::REMOTE_WRITE) {
                    Ok(granted) => rxe.is_spoiled = granted.copy_in(offset, payload).is_err(),
                    Err(_) => rxe.dest = Dest::Closed,
                }
            }
            Dest::Unmatched if !payload.is_empty() => {
                self.pkes.alloc(&mut rxe.held, offset, payload)
            }
            Dest::Unmatched | Dest::Closed => {}
        }
        self.settle_rxe(id);
        Ok(())
    }

    /// Gives an unexpected message its receive.
    pub(super) fn attach(&mut self, id: Id<Rxe>, recv: Recv) {
        let Some(rxe) = self.rxes.get_mut(id) else { return };
        rxe.is_spoiled = !rxe.store_held(&recv.iovs, &mut self.pkes);
        rxe.dest = Dest::Recv(recv);
        self.settle_rxe(id);
    }

    /// Completes a matched message, or asks for more of it once the last grant is all here.
    ///
    /// A receive that is too short still takes the whole message, as the C provider's does.
    pub(super) fn settle_rxe(&mut self, id: Id<Rxe>) {
        if self.rxes.get_mut(id).is_some_and(|rxe| rxe.fetch.is_some()) && !self.advance_fetch(id) {
            return;
        }
        let Some(rxe) = self.rxes.get_mut(id) else { return };
        match rxe.dest {
            Dest::Recv(_) => {}
            Dest::Unmatched => return,
            Dest::Window(_) | Dest::Closed => return self.settle_write(id),
        }
        if !rxe.flow.is_whole() && rxe.error.is_none() {
            if rxe.flow.starts_asking() {
                self.peers.wake(rxe.peer).control.push_back(Control::Cts(id));
            }
            return;
        }
        let message = rxe.envelope(self.peers.fi_addr(rxe.peer));
        let receipt = Receipt { send_id: rxe.flow.send_id, msg_id: rxe.msg_id };
        let (peer, is_awaited) = (rxe.peer, rxe.wants_receipt && rxe.error.is_none());
        if rxe.is_spoiled {
            rxe.error.get_or_insert(Error::Copy);
            if is_awaited {
                self.deny_receipt(peer, receipt);
            }
        } else if is_awaited {
            self.peers.wake(peer).control.push_back(Control::Receipt(receipt));
        }
        if let Some(Rxe { dest: Dest::Recv(recv), error, .. }) = self.end_message(id) {
            self.finish_recv(&recv, message, error);
        }
    }

    #[inline]
    pub(super) fn end_message(&mut self, id: Id<Rxe>) -> Option<Rxe> {
        let rxe = self.rxes.release(id)?;
        // More packets of one that we have given up may come, and must not pass for a new message.
        if rxe.error.is_none() || !self.peers[rxe.peer].epochs.has_lost_theirs {
            self.forget_begun(id, (rxe.peer, rxe.msg_id));
        }
        Some(rxe)
    }

    /// After a restart of its sender's ids, another message may have the same key.
    #[inline(always)]
    pub(super) fn forget_begun(&mut self, id: Id<Rxe>, key: (PeerId, u32)) {
        if !self.begun.is_empty() && self.begun.get(&key) == Some(&id) {
            self.begun.remove(&key);
        }
    }
}
