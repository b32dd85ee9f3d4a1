//! Emulated write: eager and long-CTS (section 3.3), and long-read (section 4.1).

use efa_core::internal::MrGuard;
use efa_core::{Access, Fault, Flags, RmaIov};
use efa_device::Reader;

use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::long_read::{RdmaRead, ReadSource};
use crate::proto::{PacketResult, delivery_complete, long_cts, rail, responder};
use crate::reassembly::Reassembly;
use crate::rx::{Dest, Rx, Rxe};
use crate::scheduler::control::Control;
use crate::tx::{Segmenter, Stage};
use crate::wire::notice::Notice;
use crate::wire::{RmaIovArray, RmaIovs, Rtw, WriteTransfer};
use crate::work_request::PostResult;

/// Posts the RTW that starts a write.
pub(super) fn post_rtw(out: &mut Segmenter<'_>, target: RmaIovs) -> PostResult {
    let (len, cq_data, receipt) = (out.txe.len, out.txe.cq_data, out.response_id());
    let (msg_length, send_id) = (len as u64, out.id.to_wire());
    let rtw = |transfer| Rtw { target, cq_data, transfer };
    let eager = rtw(WriteTransfer::Eager { receipt });
    if out.segment_len(&eager, len) == len {
        out.post(eager, len, Stage::Sent)
    } else if let Some(&ReadSource { iovs: source, confirms, .. }) = out.txe.read_source.as_deref()
    {
        out.post(
            rtw(WriteTransfer::LongRead { msg_length, send_id, source, confirms }),
            0,
            Stage::Sent,
        )?;
        out.txe.awaits_eor = true;
        Ok(())
    } else {
        let (credit_request, receipt) = (long_cts::CREDIT_REQUEST, receipt.is_some());
        long_cts::post_req(
            out,
            rtw(WriteTransfer::LongCts { msg_length, send_id, credit_request, receipt }),
            len,
        )
    }
}

pub(super) fn on_rtw(
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    rtw: &Rtw,
    payload: Reader<'_>,
) -> PacketResult {
    match rtw.transfer {
        WriteTransfer::Eager { receipt } => {
            if try_eager_rtw(ep, peer, &rtw.target, rtw.cq_data, receipt, payload).is_some() {
                return Ok(());
            }
            let Some(rxe) = write_rxe(ep, peer, rtw, receipt, payload.len()) else { return Ok(()) };
            start(rx, ep, Rxe { wants_receipt: receipt.is_some(), ..rxe }, payload)
        }
        WriteTransfer::LongCts { send_id, receipt, .. } => {
            let Some(rxe) = write_rxe(ep, peer, rtw, Some(send_id), payload.len()) else {
                return Ok(());
            };
            start(rx, ep, Rxe { wants_receipt: receipt, ..rxe }, payload)
        }
        WriteTransfer::LongRead { send_id, source, confirms, .. } => {
            let Some(rxe) = write_rxe(ep, peer, rtw, Some(send_id), 0) else { return Ok(()) };
            let rdma_read = Some(RdmaRead::new(source, 0, rxe.reassembly.len, confirms)?);
            start(rx, ep, Rxe { rdma_read, ..rxe }, Reader::default())
        }
    }
}

/// Handles an EAGER_RTW. Returns `None`, with no side effect, if its target may be on an accelerator,
/// where a write lands later and so needs an rxe.
#[inline(always)]
pub(crate) fn try_eager_rtw(
    ep: &mut BaseEp,
    peer: PeerId,
    target: &[RmaIov],
    data: Option<u64>,
    receipt: Option<u32>,
    payload: Reader<'_>,
) -> Option<()> {
    // A write with no target only asks for a handshake, or is a probe.
    if target.is_empty() || (ep.rail.is_some() && rail::on_rtw(ep, peer, target, data)) {
        delivery_complete::acknowledge(ep, peer, receipt);
        return Some(());
    }
    // Only a rail takes notices, which look like empty writes.
    let is_notice = || target.iter().any(|&range| Notice::from_write(range, 0).is_some());
    let stored =
        if RmaIov::total(target) != payload.len() as u64 || (payload.is_empty() && is_notice()) {
            Some(Err(Fault::BAD_REMOTE_KEY))
        } else {
            match &MrGuard::new(ep.domain(), target, Access::REMOTE_WRITE) {
                Ok(guard) if guard.may_be_on_gpu() => None,
                Ok(guard) => Some(guard.copy_in(0, payload)),
                Err(fault) => Some(Err(*fault)),
            }
        };
    match stored? {
        Ok(()) => finish(ep, peer, payload.len(), data, receipt),
        Err(fault) => responder::refuse(ep, peer, Flags::REMOTE_WRITE, receipt, fault),
    }
    Some(())
}

/// Returns the rxe for a write, or refuses the write if its keys do not allow it.
fn write_rxe(
    ep: &mut BaseEp,
    peer: PeerId,
    rtw: &Rtw,
    send_id: Option<u32>,
    granted: usize,
) -> Option<Rxe> {
    let is_allowed = MrGuard::new(ep.domain(), &rtw.target, Access::REMOTE_WRITE).is_ok();
    let Some(len) = rtw.target.size().filter(|_| is_allowed) else {
        responder::refuse(ep, peer, Flags::REMOTE_WRITE, send_id, Fault::BAD_REMOTE_KEY);
        return None;
    };
    let rxe =
        Rxe::construct(peer, Reassembly::new(len, granted, send_id.unwrap_or(0)), rtw.cq_data);
    Some(Rxe { dest: Dest::Mr(rtw.target), ..rxe })
}

fn start(rx: &mut Rx, ep: &mut BaseEp, rxe: Rxe, payload: Reader<'_>) -> PacketResult {
    rx.check_room()?;
    let id = rx.rxes.alloc(rxe);
    rx.store_segment(ep, id, 0, payload)
}

#[inline]
fn finish(ep: &mut BaseEp, peer: PeerId, len: usize, data: Option<u64>, receipt: Option<u32>) {
    delivery_complete::acknowledge(ep, peer, receipt);
    responder::report_write(ep, Subprotocol::EmulatedWrite, Some(peer), len, data);
}

/// Completes a write that has an rxe, or queues a CTS once the last grant has all arrived.
///
/// A write whose region has closed, or whose copy has failed, ends only when its grant has all
/// arrived. The error then takes the place of a CTS or a RECEIPT, and no later packet names either entry.
pub(crate) fn try_complete(rx: &mut Rx, ep: &mut BaseEp, id: Id<Rxe>) {
    let Some(rxe) = rx.rxes.get_mut(id) else { return };
    let fault = match rxe.dest {
        Dest::ClosedMr => Some(Fault::BAD_REMOTE_KEY),
        _ => rxe.copy_failed.then_some(Fault::COPY_FAILED),
    };
    if rxe.error.is_none() && !rxe.reassembly.is_complete() {
        if !rxe.reassembly.take_cts_due() {
            return;
        } else if fault.is_none() {
            return ep.peers.queue_control(rxe.peer, Control::Cts(id));
        }
    }
    let Some(Rxe { peer, reassembly, wants_receipt, cq_data, error, .. }) = rx.rxes.release(id)
    else {
        return;
    };
    let op_id = (wants_receipt || !reassembly.is_complete()).then_some(reassembly.send_id);
    match (error, fault) {
        (Some(_), _) => ep.completions.count(Flags::REMOTE_WRITE, false),
        (None, Some(fault)) => responder::refuse(ep, peer, Flags::REMOTE_WRITE, op_id, fault),
        (None, None) => finish(ep, peer, reassembly.len, cq_data, op_id),
    }
}
