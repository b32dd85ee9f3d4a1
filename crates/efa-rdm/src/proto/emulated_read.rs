//! Emulated short read and long-CTS read (section 3.3): an RTR, answered by READRSP and then CTSDATA.

use efa_core::internal::MrGuard;
use efa_core::{Access, Error, Fault, FiAddr, Iov, Msg};
use efa_device::{PostError, Reader, Writer};

use super::take_segment;
use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::hmem::local_read::Waiter;
use crate::hmem::{self, Mover, Scatter};
use crate::peer::PeerId;
use crate::pool::{Id, POOL_LIMIT};
use crate::proto::{PacketError, PacketResult, long_cts};
use crate::scheduler::control::Control;
use crate::tx::{Op, Segmenter, Stage, Tx, Txe};
use crate::wire::{Body, ReadRsp, RmaIovArray, RmaIovs, Rtr};
use crate::work_request::{
    CompletionInfo, Owner, PacketPayload, PacketPoster, PostResult, Segment, StagedSegment,
};

/// Posts the RTR that starts a read. Its `recv_length` is the first grant: the bytes that the
/// responder may send before it needs a CTS.
pub(super) fn post_rtr(out: &mut Segmenter<'_>) -> PostResult {
    let Op::Read(source, reassembly) = out.txe.op else { return Ok(()) };
    let grant =
        reassembly.next_grant(&out.path.caps, out.settings.rx_window_size).min(u32::MAX as usize);
    let (len, recv_id) = (reassembly.len, out.id.to_wire());
    let is_long = out.segment_len(&ReadRsp { recv_id, send_id: 0, seg_length: 0 }, len) < len;
    let rtr = Rtr {
        source,
        msg_length: len as u64,
        recv_id,
        recv_length: grant as u32,
        is_long,
        cq_data: None,
    };
    out.post(rtr, 0, Stage::Sent)?;
    if let Op::Read(_, reassembly) = &mut out.txe.op {
        reassembly.add_grant(grant);
    }
    Ok(())
}

/// Queues the response to a read. Its keys are checked as each packet of the response is posted.
pub(super) fn on_rtr(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, rtr: &Rtr) -> PacketResult {
    if tx.responses >= POOL_LIMIT / 2 {
        return Err(PacketError::Fatal(
            "2,097,152 reads are waiting for answers, which is the limit",
        ));
    }
    let len = rtr.source.size().unwrap_or(usize::MAX);
    let until = if rtr.is_long { len.min(rtr.recv_length.max(1) as usize) } else { len };
    let (op, msg) = (Op::ReadResponse(rtr.source), Msg::to(FiAddr::UNKNOWN));
    let txe = Txe::construct(peer, &[], op, &msg, CompletionInfo::NONE);
    let id = tx.txes.alloc(Txe {
        len,
        stage: Stage::Granted { until },
        recv_id: Some(rtr.recv_id),
        ..txe
    });
    tx.responses += 1;
    ep.traffic.received.add(Subprotocol::EmulatedRead, len);
    ep.peers.schedule(peer).data_queue.push_back(id);
    Ok(())
}

/// A segment of the registered memory that a peer reads.
struct MrSegment<'a> {
    guard: &'a MrGuard<'a>,
    /// The same bytes, for the adapter.
    segment: Segment<'a>,
}

impl PacketPayload for MrSegment<'_> {
    fn size(&self) -> usize {
        self.segment.len
    }

    fn copy_out(self, tail: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.guard.copy_out(self.segment.offset, self.segment.len - tail, to)
    }

    fn zero_copy(&self) -> Option<Iov> {
        self.segment.zero_copy().filter(hmem::is_on_accelerator)
    }
}

/// Posts the next packet of a response. It fails with [`Fault::BAD_REMOTE_KEY`] if the keys do not,
/// or no longer, allow the read.
pub(super) fn post_response(out: &mut Segmenter<'_>, source: &RmaIovs, until: usize) -> PostResult {
    let (domain, access) = (out.domain, Access::REMOTE_READ);
    let guard = MrGuard::new(domain, source, access).map_err(PostError::Failed)?;
    let iovs = hmem::ranges_for_adapter(&guard);
    out.select_mover(iovs).map_err(|why| PostError::Failed(hmem::refuse(&why)))?;
    let (data, offset, owner) =
        (long_cts::data_header(out, until), out.txe.sent, Owner::Txe(out.id));
    let (header, len) = if offset > 0 {
        (Body::CtsData(data), data.seg_length as usize)
    } else {
        let header = ReadRsp { recv_id: data.recv_id, send_id: out.id.to_wire(), seg_length: 0 };
        let len = out.segment_len(&header, until);
        (Body::ReadRsp(ReadRsp { seg_length: len as u64, ..header }), len)
    };
    let mut poster = PacketPoster::new(out.port, out.txe.peer, out.path);
    if out.mover == Mover::Runtime {
        // The stager takes the lock itself.
        drop(guard);
        let stager = hmem::peer_stager(&mut out.txe.stager, domain, source, access);
        let stager = stager.map_err(PostError::Failed)?;
        poster.post(header, StagedSegment { stager, offset, len }, owner, out.wrs)?;
    } else {
        let segment = Segment { iovs, offset, len, is_zero_copy: out.mover == Mover::Adapter };
        poster.post(header, MrSegment { guard: &guard, segment }, owner, out.wrs)?;
    }
    out.advance(owner, len, long_cts::stage_after(out.txe, len, until));
    Ok(())
}

pub(super) fn on_read_rsp(
    tx: &mut Tx,
    ep: &mut BaseEp,
    peer: PeerId,
    response: &ReadRsp,
    rest: Reader<'_>,
) -> PacketResult {
    if let Op::Read(_, reassembly) = &mut tx.find_awaiting(peer, response.recv_id)?.op {
        reassembly.send_id = response.send_id;
    }
    store_segment(tx, ep, peer, response.recv_id, 0, take_segment(rest, response.seg_length)?)
}

/// Copies a segment into a read's buffer. Only the READRSP has the `send_id` that a CTS needs, and
/// a CTS is due only when a whole grant has arrived, which includes that packet.
pub(super) fn store_segment(
    tx: &mut Tx,
    ep: &mut BaseEp,
    peer: PeerId,
    recv_id: u32,
    offset: u64,
    payload: Reader<'_>,
) -> PacketResult {
    let txe = tx.find_awaiting(peer, recv_id)?;
    let Op::Read(_, reassembly) = &mut txe.op else {
        return Err(PacketError::Stale("it names no read"));
    };
    let offset = reassembly.accept(offset, payload.len());
    let offset =
        offset.ok_or(PacketError::Fatal("the peer sent bytes outside a read or its grant"))?;
    txe.awaits_response = !reassembly.is_complete();
    store(tx, ep, Id::from_wire(recv_id), offset, payload);
    Ok(())
}

/// Stores what a read or an atomic has fetched.
#[inline]
pub(super) fn store(tx: &mut Tx, ep: &mut BaseEp, id: Id<Txe>, offset: usize, payload: Reader<'_>) {
    let Some(Txe { peer, iovs, stager, local_reads, copy_failed, .. }) = tx.txes.get_mut(id) else {
        return;
    };
    let mut scatter = Scatter { peer: *peer, waiter: Waiter::Txe(id), stager, local_reads };
    *copy_failed = *copy_failed || scatter.store(ep, iovs, offset, payload).is_err();
    advance(tx, ep, id);
}

/// Once all that has arrived has landed, completes a read or an atomic, or asks for more of a read.
#[inline]
pub(crate) fn advance(tx: &mut Tx, ep: &mut BaseEp, id: Id<Txe>) {
    let Some(txe) = tx.txes.get_mut(id).filter(|txe| txe.local_reads == 0) else { return };
    if txe.awaits_response && txe.error.is_none() {
        if let Op::Read(_, reassembly) = &mut txe.op
            && reassembly.take_cts_due()
        {
            ep.peers.queue_control(txe.peer, Control::ReadCts(id));
        }
        return;
    }
    if hmem::finish(&mut txe.stager).is_err() || txe.copy_failed {
        txe.error.get_or_insert(Error::Copy);
    }
    tx.try_complete(ep, id);
}
