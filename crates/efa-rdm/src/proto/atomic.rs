//! Emulated write, fetch and compare atomics (section 3.3): an RTA, and for a fetch an ATOMRSP.

use efa_core::internal::{Iovs, MrGuard};
use efa_core::{Atomic, Error, Fault, Flags, Iov, RmaIov};
use efa_device::{Reader, Writer};

use super::take_segment;
use crate::base_ep::BaseEp;
use crate::limits::{check_iov_count, check_remote};
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::{PacketError, PacketResult, delivery_complete, emulated_read, responder};
use crate::scheduler::control::Control;
use crate::tx::{AtomicBytes, Op, Segmenter, Stage, Tx, Txe};
use crate::wire::{AtomRsp, AtomicKind, RmaIovArray, Rta};
use crate::work_request::{PacketPayload, PacketPoster, PostResult};
use crate::{AtomicIovs, Subprotocol, hmem};

/// The size of an ATOMRSP's header.
const ATOMRSP_HEADER: usize = 24;

/// Checks an atomic and copies its operands, so that it can wait even if it is an inject.
pub(crate) fn prepare(iovs: &AtomicIovs<'_>, ep: &BaseEp) -> Result<Op, Error> {
    let AtomicIovs { atomic, operands, compares, results, target } = *iovs;
    let operands = if atomic.op.has_operand() { operands } else { &[] };
    let len = results.unwrap_or(operands).total();
    let has_len = |iovs: &[Iov], is_used| iovs.total() == if is_used { len } else { 0 };
    check_iov_count(operands).and(check_iov_count(compares))?;
    if atomic.op.must_fetch() && results.is_none() {
        return Err(Error::Unsupported(format!("{:?} must fetch", atomic.op).into()));
    } else if !has_len(operands, atomic.op.has_operand())
        || !has_len(compares, atomic.op.has_compare())
    {
        return Err(Error::invalid(
            "an atomic needs as many operands, values to compare if it swaps, and results",
        ));
    } else if target.iter().any(|iov| iov.len % atomic.datatype.size() as u64 != 0) {
        return Err(Error::invalid("each range of an atomic's target must be whole elements"));
    }
    let caps = &ep.domain().device().attr().caps;
    let (size, limit) = (len.saturating_add(compares.total()), crate::atomic_size(caps));
    if size > limit {
        return Err(Error::TooLong { len: size, limit });
    }
    check_copy(ep, operands).and_then(|()| check_copy(ep, compares))?;
    let mut bytes = AtomicBytes::from_elem(0, operands.total() + compares.total());
    [operands, compares].copy_out(0, &mut Writer::from(&mut bytes[..])).or(Err(Error::Copy))?;
    Ok(Op::Atomic {
        atomic,
        fetches: results.is_some(),
        request: Some((check_remote(target, len)?, bytes)),
    })
}

/// Fails unless the processor may read `iovs`.
#[inline]
fn check_copy(ep: &BaseEp, iovs: &[Iov]) -> Result<(), Error> {
    if iovs.may_be_on_gpu() { ep.hmem.check_copy(iovs, true, "it is an atomic") } else { Ok(()) }
}

pub(super) fn post_rta(out: &mut Segmenter<'_>, next_msg_id: &mut u32) -> PostResult {
    out.txe.msg_id = *next_msg_id;
    let Txe {
        op: Op::Atomic { atomic, fetches, request: Some((target, ref operands)) },
        msg_id,
        cq_data,
        peer,
        ..
    } = *out.txe
    else {
        return Ok(());
    };
    let rta = Rta::new(
        msg_id,
        target,
        atomic,
        AtomicKind::of(atomic.op, fetches, out.response_id()),
        cq_data,
    );
    let owner = out.owner(0)?;
    PacketPoster::new(out.port, peer, out.path).post(rta, &operands[..], owner, out.wrs)?;
    out.advance(owner, 0, Stage::Sent);
    *next_msg_id = msg_id.wrapping_add(1);
    Ok(())
}

/// Applies a peer's atomic, which must be next in that peer's order, and queues its response.
#[inline(always)]
pub(crate) fn on_rta(
    ep: &mut BaseEp,
    peer: PeerId,
    rta: &Rta<impl RmaIovArray>,
    payload: Reader<'_>,
) -> PacketResult {
    ep.peers[peer].take_msg_id(rta.msg_id)?;
    let (kind, op_id) = match rta.kind {
        AtomicKind::Write(receipt) => (Flags::REMOTE_WRITE, receipt),
        AtomicKind::Fetch(id) | AtomicKind::Compare(id) => (Flags::REMOTE_READ, Some(id)),
    };
    let mut old = AtomicBytes::new();
    match (apply(ep, rta, payload, &mut old), rta.kind) {
        (Err(fault), _) => {
            responder::refuse(ep, peer, kind, op_id, fault);
            return Ok(());
        }
        (Ok(()), AtomicKind::Write(receipt)) => delivery_complete::acknowledge(ep, peer, receipt),
        (Ok(()), AtomicKind::Fetch(id) | AtomicKind::Compare(id)) => {
            ep.peers[peer].response_bytes += old.len();
            ep.peers.queue_control(peer, Control::AtomRsp(id, old));
        }
    }
    let len = RmaIov::total(rta.target.as_ref()) as usize;
    ep.traffic.received.add(Subprotocol::Atomic, len);
    if let Some(entry) =
        responder::count_or_entry(ep, Flags::ATOMIC | kind, Some(peer), len, rta.cq_data)
    {
        ep.completions.finish_rx(entry, true);
    }
    Ok(())
}

#[inline(always)]
fn apply(
    ep: &BaseEp,
    rta: &Rta<impl RmaIovArray>,
    mut payload: Reader<'_>,
    old: &mut AtomicBytes,
) -> Result<(), Fault> {
    let domain = ep.domain();
    let atomic = Atomic::from_numbers(rta.op, rta.datatype).or(Err(Fault::UNSUPPORTED))?;
    let limit = crate::limits::packet_size(&domain.device().attr().caps) - ATOMRSP_HEADER;
    let len = rta.target.size().filter(|&len| len <= limit).ok_or(Fault::UNSUPPORTED)?;
    let (guard, fetches) = (
        MrGuard::new(domain, rta.target.as_ref(), atomic.access())?,
        !matches!(rta.kind, AtomicKind::Write(_)),
    );
    check_copy(ep, hmem::ranges_for_adapter(&guard)).map_err(|why| hmem::refuse(&why))?;
    if fetches {
        *old = if len <= old.inline_size() {
            AtomicBytes::from_buf_and_len([0; _], len)
        } else {
            vec![0; len].into()
        };
    }
    let (operands, mut old) = (payload.take_at_most(len), Writer::from(&mut old[..]));
    guard.apply(atomic, operands, payload, fetches.then_some(&mut old))
}

pub(crate) fn on_atom_rsp(
    tx: &mut Tx,
    ep: &mut BaseEp,
    peer: PeerId,
    response: &AtomRsp,
    rest: Reader<'_>,
) -> PacketResult {
    let txe = tx.find_awaiting(peer, response.recv_id)?;
    let old = take_segment(rest, response.seg_length)?;
    if !matches!(txe.op, Op::Atomic { fetches: true, .. }) || old.len() != txe.len {
        return Err(PacketError::Fatal("the peer sent old values that no atomic asked for"));
    }
    txe.awaits_response = false;
    emulated_read::store(tx, ep, Id::from_wire(response.recv_id), 0, old);
    Ok(())
}
