//! Two-sided messages (section 3.2): the RTM packets that start them, and their completion.
//!
//! An eager message is one RTM, and a medium message is several that go at once. A longer message
//! goes on in [`long_cts`] or [`long_read`].

use efa_core::Error;
use efa_core::internal::TransferKey;
use efa_device::Reader;

use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::matching::{Label, Recv};
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::local_copy::LocalCopy;
use crate::proto::long_read::{RdmaRead, ReadSource};
use crate::proto::{
    PacketError, PacketResult, delivery_complete, local_copy, long_cts, long_read, rail,
};
use crate::reassembly::Reassembly;
use crate::rx::{Dest, Rx, Rxe};
use crate::scheduler::control::Control;
use crate::tx::{Segmenter, Stage, Txe};
use crate::wire::{Rtm, Runt, Transfer};
use crate::work_request::PostResult;

/// Posts the next RTM of a message.
///
/// A peer that has sent THROTTLE gets no payload before it has matched the message. An inject or an
/// empty message then asks for a RECEIPT instead, so that the transmit queue bounds those too.
pub(super) fn post_rtm(
    out: &mut Segmenter<'_>,
    tag: Option<u64>,
    next_msg_id: &mut u32,
    is_throttled: bool,
) -> PostResult {
    let txe = &mut *out.txe;
    let is_new = txe.stage == Stage::New;
    let withholds_payload = is_new && is_throttled && txe.len > 0 && !txe.is_inject;
    if is_new {
        txe.msg_id = *next_msg_id;
        txe.awaits_response |= is_throttled && !withholds_payload;
    }
    if let Some(source) = txe.read_source.as_mut().filter(|_| withholds_payload) {
        source.runt = 0;
    }
    let Txe { len, sent, msg_id, cq_data, stage, .. } = *txe;
    let (send_id, receipt) = (out.id.to_wire(), out.response_id());
    let rtm = |transfer| Rtm { msg_id, tag, cq_data, transfer };
    let (msg_length, seg_offset) = (len as u64, sent as u64);
    let (eager, after_read_nack) = (rtm(Transfer::Eager { receipt }), stage == Stage::Nacked);
    let has_payload = !withholds_payload && !after_read_nack;

    if let Some(&ReadSource { iovs: source, runt: end, confirms, .. }) =
        out.txe.read_source.as_deref()
    {
        let runt = (end > 0).then_some(Runt { seg_offset, runt_length: end as u64 });
        post_unsolicited(
            out,
            rtm(Transfer::LongRead { msg_length, send_id, source, runt, confirms }),
            end,
        )?;
        out.txe.awaits_eor |= is_new && end < len;
    } else if is_new && has_payload && out.segment_len(&eager, len) == len {
        out.post(eager, len, Stage::Sent)?;
    } else if has_payload && len <= out.settings.max_medium_size {
        post_unsolicited(out, rtm(Transfer::Medium { msg_length, seg_offset, receipt }), len)?;
    } else {
        let (credit_request, receipt) = (long_cts::CREDIT_REQUEST, receipt.is_some());
        let key = if is_new { local_copy::offer(out) } else { None };
        let rtm = rtm(Transfer::LongCts {
            source: key.as_ref().map(TransferKey::iov),
            msg_length,
            send_id,
            credit_request,
            receipt,
            after_read_nack,
        });
        long_cts::post_req(out, rtm, if has_payload { len } else { 0 })?;
        out.txe.transfer_key = key;
    }
    // The id is spent only now, so a send that never starts leaves no gap.
    if is_new {
        *next_msg_id = msg_id.wrapping_add(1);
    }
    Ok(())
}

/// Posts the next of the RTMs that carry the bytes before `end` without waiting for the receiver.
fn post_unsolicited(out: &mut Segmenter<'_>, rtm: Rtm, end: usize) -> PostResult {
    let len = out.segment_len(&rtm, end - out.txe.sent);
    out.post(rtm, len, if out.txe.sent + len < end { Stage::Partial } else { Stage::Sent })
}

/// Handles an RTM of the peer's next message, or of a message that has started.
pub(super) fn on_rtm(
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    rtm: &Rtm,
    payload: Reader<'_>,
) -> PacketResult {
    let key = (peer, rtm.msg_id);
    let offset = match rtm.transfer {
        Transfer::Medium { seg_offset, .. }
        | Transfer::LongRead { runt: Some(Runt { seg_offset, .. }), .. } => Some(seg_offset),
        Transfer::LongCts { after_read_nack: true, send_id, receipt, .. } => {
            return long_read::resume_as_long_cts(rx, ep, key, send_id, receipt);
        }
        _ => None,
    };
    let id = if rtm.msg_id == ep.peers[peer].next_recv_id {
        start(rx, ep, peer, rtm, payload.len())?
    } else {
        *offset.and(rx.rxe_map.get(&key)).ok_or(PacketError::Stale("its message id is used up"))?
    };
    rx.store_segment(ep, id, offset.unwrap_or(0), payload)
}

/// Allocates the rxe of a new message, and matches it or queues it as unexpected.
fn start(
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    rtm: &Rtm,
    payload: usize,
) -> PacketResult<Id<Rxe>> {
    rx.check_room()?;
    let size = |len: u64| {
        usize::try_from(len).or(Err(PacketError::Fatal("the message is too long for this host")))
    };
    let (mut rdma_read, mut local_copy) = (None, None);
    let (subprotocol, len, granted, send_id, wants_receipt) = match rtm.transfer {
        Transfer::Eager { receipt } => {
            (Subprotocol::Eager, payload, payload, receipt, receipt.is_some())
        }
        Transfer::Medium { msg_length, receipt, .. } => {
            (Subprotocol::Medium, size(msg_length)?, size(msg_length)?, receipt, receipt.is_some())
        }
        Transfer::LongCts { msg_length, send_id, receipt, source, .. } => {
            local_copy = source.map(LocalCopy::offered);
            (Subprotocol::LongCts, size(msg_length)?, payload, Some(send_id), receipt)
        }
        Transfer::LongRead { msg_length, send_id, source, runt, confirms } => {
            let (len, runt) = (size(msg_length)?, size(runt.map_or(0, |runt| runt.runt_length))?);
            // A runt that is the whole message gets no RDMA read and no EOR.
            if runt < len || runt == 0 {
                rdma_read = Some(RdmaRead::new(source, runt, len, confirms)?);
            }
            (Subprotocol::LongRead, len, runt, Some(send_id), false)
        }
    };
    ep.peers[peer].take_msg_id(rtm.msg_id)?;
    let (id, label) = (rx.rxes.next_id(), Label { tag: rtm.tag.unwrap_or(0), source: peer.0 });
    let dest = match rx.recvs.match_message(rtm.tag, label, len) {
        Some(recv) => Dest::Recv(recv),
        None if rail::is_removed(ep, peer) => Dest::Recv(Recv::DISCARD),
        None => {
            rx.recvs.matcher(rtm.tag).add_unexpected(label, id);
            Dest::Unexpected
        }
    };
    if matches!(subprotocol, Subprotocol::Medium | Subprotocol::LongRead) {
        rx.rxe_map.insert((peer, rtm.msg_id), id);
    }
    ep.traffic.received.add(subprotocol, len);
    ep.traffic.most_unexpected = ep.traffic.most_unexpected.max(rx.recvs.unexpected());
    let rxe =
        Rxe::construct(peer, Reassembly::new(len, granted, send_id.unwrap_or(0)), rtm.cq_data);
    Ok(rx.rxes.alloc(Rxe {
        msg_id: rtm.msg_id,
        tag: rtm.tag,
        wants_receipt,
        dest,
        rdma_read,
        local_copy,
        ..rxe
    }))
}

/// Completes a matched message, or queues a CTS once the last grant has all arrived.
///
/// A receive that is too short still takes the whole message, as with the C provider.
pub(crate) fn try_complete(rx: &mut Rx, ep: &mut BaseEp, id: Id<Rxe>) {
    let Some(rxe) = rx.rxes.get_mut(id) else { return };
    if !rxe.reassembly.is_complete() && rxe.error.is_none() {
        if rxe.reassembly.take_cts_due() {
            let is_offered = rxe.local_copy.as_ref().is_some_and(|it| !it.has_started);
            let next = if is_offered { Control::LocalCopy } else { Control::Cts };
            ep.peers.queue_control(rxe.peer, next(id));
        }
        return;
    }
    if let Some(local_copy) = rxe.local_copy.take() {
        local_copy.finish(&mut rx.choosers, rxe.peer);
    }
    let message = rxe.envelope(ep.peers.fi_addr(rxe.peer));
    if rxe.wants_receipt && rxe.error.is_none() {
        delivery_complete::acknowledge_message(ep, rxe);
    }
    if rxe.copy_failed {
        rxe.error.get_or_insert(Error::Copy);
    }
    if let Some(Rxe { dest: Dest::Recv(recv), error, .. }) = rx.take_message(&ep.peers, id) {
        rx.recvs.complete(&recv, message, error, &mut ep.completions);
    }
}
