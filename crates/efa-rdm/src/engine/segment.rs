//! Cuts a message into packets.

use efa_device::{Port, Refusal};

use super::Engine;
use crate::lane::Lane;
use crate::pool::Id;
use crate::request::Owner;
use crate::txe::{Stage, Txe};
use crate::wire::{CtsData, Rtm, Transfer};

impl Engine {
    /// Posts a send's next packet. Returns whether it has another ready.
    pub(super) fn post_segment(&mut self, port: &mut Port, id: Id<Txe>) -> Result<bool, Refusal> {
        let Some(txe) = self.txes.get_mut(id).filter(|txe| txe.error.is_none()) else {
            return Ok(false);
        };
        let peer = &mut self.peers[txe.peer];
        let Some(path) = &peer.path else { return Ok(false) };
        let mut lane = Lane::any(port, txe.peer, path);
        let copy_limit = self.settings.max_memcpy_size;

        if let Stage::Granted { recv_id, until } = txe.stage {
            let mut data = CtsData { recv_id, seg_length: 0, seg_offset: txe.sent as u64 };
            let len = whole_lines(lane.room(&data)).min(until - txe.sent);
            data.seg_length = len as u64;
            lane.post(data, txe.piece(len, copy_limit), Owner::Txe(id), &mut self.requests)?;
            let next = if txe.sent + len < until { txe.stage } else { Stage::AwaitingCts };
            txe.note_posted(len, lane.is_pending, next);
        } else {
            let is_new = txe.stage == Stage::New;
            let msg_id = if is_new { peer.next_send_id } else { txe.msg_id };
            let transfer = Transfer::Eager { receipt: txe.awaits_receipt.then_some(id.to_wire()) };
            let mut rtm = Rtm { msg_id, tag: txe.tag, cq_data: txe.cq_data, transfer };
            let (mut len, mut end) = (txe.len, txe.len);
            if !is_new || txe.offer.is_some() || len > lane.room(&rtm) {
                (rtm.transfer, end) = txe.multi_packet(id, self.settings.max_medium_size);
                len = whole_lines(lane.room(&rtm)).min(end - txe.sent);
            }
            lane.post(rtm, txe.piece(len, copy_limit), Owner::Txe(id), &mut self.requests)?;
            let next = match rtm.transfer {
                Transfer::LongCts { .. } => Stage::AwaitingCts,
                _ if txe.sent + len < end => Stage::Partial,
                _ => Stage::Sent,
            };
            txe.note_posted(len, lane.is_pending, next);
            if is_new {
                // Only now is the id spent, so a send that never starts leaves no gap.
                (txe.msg_id, peer.next_send_id) = (msg_id, msg_id.wrapping_add(1));
                txe.awaits_eor = txe.offer.is_some() && end < txe.len;
            }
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
