//! Cuts a message into packets.

use efa_core::{Iov, Iovs};
use efa_device::{Outgoing, Port, Refusal};

use super::Engine;
use crate::peer::{Path, PeerId};

use crate::pool::{Id, Pool};
use crate::request::{Owner, Request};
use crate::txe::{Stage, Txe};
use crate::wire::{self, CtsData, Emit, Rtm, Transfer};

/// The part of a caller's buffer that goes in one packet.
#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    iovs: &'a [Iov],
    offset: usize,
    len: usize,
    may_lend: bool,
}

impl<'a> Piece<'a> {
    pub(super) const EMPTY: Self = Self { iovs: &[], offset: 0, len: 0, may_lend: false };

    /// A piece longer than `copy_limit` is left for the device to fetch, where that is possible.
    #[inline(always)]
    pub(super) fn new(
        iovs: &'a [Iov],
        offset: usize,
        len: usize,
        is_inject: bool,
        copy_limit: usize,
    ) -> Self {
        Self { iovs, offset, len, may_lend: len > copy_limit && !is_inject }
    }

    /// Posts it after `header`. Returns whether a completion will follow.
    #[inline(always)]
    pub(super) fn post(
        self,
        port: &mut Port,
        path: &Path,
        requests: &mut Pool<Request>,
        header: &impl Emit,
        peer: PeerId,
        owner: Owner,
    ) -> Result<bool, Refusal> {
        let is_pending = !path.caps.finished_once_posted;
        let tail = if is_pending && self.may_lend { self.as_sge() } else { None };
        let copied = if tail.is_some() { 0 } else { self.len };
        let header_len = wire::size(header, &path.sender);
        let token = requests.next_id().to_wire().into();
        let packet = Outgoing { len: header_len + copied, header_len, tail, token };
        port.send(
            &path.route,
            packet,
            #[inline(always)]
            |mut packet| {
                header.emit(&path.sender, &mut packet);
                self.iovs.copy_out(self.offset, copied, &mut packet);
            },
        )?;
        if is_pending {
            requests.alloc(Request::construct(peer, owner, tail));
        }
        Ok(is_pending)
    }

    fn as_sge(&self) -> Option<efa_device::Sge> {
        self.iovs.parts(self.offset, self.len).next().filter(|iov| iov.size() == self.len)?.sge()
    }
}

impl Engine {
    /// Posts a send's next packet. Returns whether it has another ready.
    pub(super) fn post_segment(&mut self, port: &mut Port, id: Id<Txe>) -> Result<bool, Refusal> {
        let Some(txe) = self.txes.get_mut(id).filter(|txe| txe.error.is_none()) else {
            return Ok(false);
        };
        let peer = &mut self.peers[txe.peer];
        let Some(path) = &peer.path else { return Ok(false) };
        let room = |header_len: usize| path.caps.packet_size - header_len;
        let piece = |len| {
            Piece::new(&txe.iovs, txe.sent, len, txe.is_inject, self.settings.max_memcpy_size)
        };

        if let Stage::Granted { recv_id, until } = txe.stage {
            let mut data = CtsData { recv_id, seg_length: 0, seg_offset: txe.sent as u64 };
            let len = whole_lines(room(wire::size(&data, &path.sender))).min(until - txe.sent);
            data.seg_length = len as u64;
            let is_pending =
                piece(len).post(port, path, &mut self.requests, &data, txe.peer, Owner::Txe(id))?;
            let next = if txe.sent + len < until { txe.stage } else { Stage::AwaitingCts };
            txe.note_posted(len, is_pending, next);
        } else {
            let is_new = txe.stage == Stage::New;
            let msg_id = if is_new { peer.next_send_id } else { txe.msg_id };
            let transfer = Transfer::Eager { receipt: txe.awaits_receipt.then_some(id.to_wire()) };
            let mut rtm = Rtm { msg_id, tag: txe.tag, cq_data: txe.cq_data, transfer };
            let (mut len, mut end) = (txe.len, txe.len);
            if !is_new || txe.offer.is_some() || len > room(wire::size(&rtm, &path.sender)) {
                (rtm.transfer, end) = txe.multi_packet(id, self.settings.max_medium_size);
                len = whole_lines(room(wire::size(&rtm, &path.sender))).min(end - txe.sent);
            }
            let is_pending =
                piece(len).post(port, path, &mut self.requests, &rtm, txe.peer, Owner::Txe(id))?;
            if is_new {
                // Only now is the id spent, so a send that never starts leaves no gap.
                (txe.msg_id, peer.next_send_id) = (msg_id, msg_id.wrapping_add(1));
                txe.awaits_eor = txe.offer.is_some() && end < txe.len;
            }
            let next = match rtm.transfer {
                Transfer::LongCts { .. } => Stage::AwaitingCts,
                _ if txe.sent + len < end => Stage::Partial,
                _ => Stage::Sent,
            };
            txe.note_posted(len, is_pending, next);
        }
        let has_more = matches!(txe.stage, Stage::Partial | Stage::Granted { .. });
        self.settle_txe(id);
        Ok(has_more)
    }
}

/// Segments that start on cache lines are faster to copy.
fn whole_lines(room: usize) -> usize {
    if room < 1024 { room } else { room & !63 }
}
