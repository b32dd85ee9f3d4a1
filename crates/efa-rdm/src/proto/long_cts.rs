//! Long-CTS flow control (section 3.2), which messages, emulated writes and emulated reads share.
//!
//! The receiver grants a number of bytes with a CTS, and the sender sends them as CTSDATA.

use efa_core::internal::TransferKey;
use efa_device::Reader;
use efa_device::internal::Port;

use super::take_segment;
use crate::base_ep::BaseEp;
use crate::hmem::Mover;
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::{PacketError, PacketResult, emulated_read};
use crate::rx::{Dest, Rx};
use crate::scheduler::control;
use crate::tx::{Op, Segmenter, Stage, Tx, Txe};
use crate::wire::{Body, Cts, CtsData, Emit};
use crate::work_request::{Owner, PostResult};

/// The `credit_request` that the C provider sends. No receiver heeds it.
pub(super) const CREDIT_REQUEST: u32 = 32;

/// Posts the REQ packet that starts a long-CTS transfer, with as much of `len` bytes as fits.
pub(super) fn post_req(
    out: &mut Segmenter<'_>,
    header: impl Emit + Copy,
    len: usize,
) -> PostResult {
    // Through shared memory, copying a payload in and out would delay the CTS by more than a round trip.
    // A stager would hold its buffers until the receive is posted.
    let is_empty = out.path.caps.finished_once_posted || out.mover == Mover::Runtime;
    let len = if is_empty { 0 } else { out.segment_len(&header, len) };
    out.post(header, len, Stage::AwaitingCts)
}

/// Posts the CTS for an incoming transfer: an rxe, or the txe of an emulated read.
pub(crate) fn post_cts(
    tx: &mut Tx,
    rx: &mut Rx,
    ep: &BaseEp,
    port: &mut Port,
    peer: PeerId,
    recv_id: u32,
) -> PostResult {
    let (reassembly, owner) =
        match (tx.txes.get_mut(Id::from_wire(recv_id)), rx.rxes.get_mut(Id::from_wire(recv_id))) {
            (Some(Txe { op: Op::Read(_, reassembly), .. }), _) => (reassembly, Owner::Query),
            (_, Some(rxe)) => (&mut rxe.reassembly, Owner::Rxe(Id::from_wire(recv_id))),
            _ => return Ok(()),
        };
    let Some(path) = &ep.peers[peer].path else { return Ok(()) };
    let grant = reassembly.next_grant(&path.caps, ep.settings.rx_window_size);
    let for_read = matches!(owner, Owner::Query);
    let cts = Cts { send_id: reassembly.send_id, recv_id, recv_length: grant as u64, for_read };
    control::post_header(&mut tx.wrs, ep, port, peer, Body::Cts(cts), owner)?;
    reassembly.add_grant(grant);
    Ok(())
}

pub(super) fn on_cts(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, cts: &Cts) -> PacketResult {
    let txe = tx.find(peer, cts.send_id)?;
    if txe.stage != Stage::AwaitingCts || cts.recv_length == 0 {
        return Err(PacketError::Fatal("the peer sent a CTS that is empty or out of turn"));
    }
    let until = txe.sent + cts.recv_length.min((txe.len - txe.sent) as u64) as usize;
    // The receiver of an offered message asks for packets only when it has stopped copying.
    txe.transfer_key.take().into_iter().for_each(TransferKey::end_after_use);
    (txe.stage, txe.recv_id) = (Stage::Granted { until }, Some(cts.recv_id));
    ep.peers.schedule(peer).data_queue.push_back(Id::from_wire(cts.send_id));
    Ok(())
}

/// Returns the header of the next CTSDATA within a grant that ends at `until`.
pub(super) fn data_header(out: &mut Segmenter<'_>, until: usize) -> CtsData {
    let (recv_id, sent) = (out.txe.recv_id.unwrap_or(0), out.txe.sent);
    let header = CtsData { recv_id, seg_length: 0, seg_offset: sent as u64 };
    CtsData { seg_length: out.segment_len(&header, until - sent) as u64, ..header }
}

/// Returns the stage of a txe after it has sent `len` more bytes of a grant that ends at `until`.
pub(super) fn stage_after(txe: &Txe, len: usize, until: usize) -> Stage {
    if txe.sent + len < until { txe.stage } else { Stage::AwaitingCts }
}

pub(super) fn post_data(out: &mut Segmenter<'_>, until: usize) -> PostResult {
    let header = data_header(out, until);
    let len = header.seg_length as usize;
    out.post(header, len, stage_after(out.txe, len, until))
}

pub(super) fn on_cts_data(
    tx: &mut Tx,
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    data: &CtsData,
    rest: Reader<'_>,
) -> PacketResult {
    let id = Id::from_wire(data.recv_id);
    let is_for_rxe = rx
        .rxes
        .get(id)
        .is_some_and(|rxe| rxe.peer == peer && !matches!(rxe.dest, Dest::Unexpected));
    if !is_for_rxe {
        tx.find(peer, data.recv_id)?;
    }
    match take_segment(rest, data.seg_length)? {
        payload if payload.is_empty() => Err(PacketError::Stale("it is an empty segment")),
        payload if is_for_rxe => rx.store_segment(ep, id, data.seg_offset, payload),
        payload => {
            emulated_read::store_segment(tx, ep, peer, data.recv_id, data.seg_offset, payload)
        }
    }
}
