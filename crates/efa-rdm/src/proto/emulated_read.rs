//! Emulated short read and long-CTS read (section 3.3): an RTR, answered by READRSP and then CTSDATA.

use efa_core::internal::{Iovs, MrGuard};
use efa_core::{Access, Error, Fault, FiAddr, Msg};
use efa_device::{Reader, Writer};

use super::take_segment;
use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::peer::PeerId;
use crate::pool::{Id, POOL_LIMIT};
use crate::proto::{PacketError, PacketResult, long_cts};
use crate::scheduler::control::Control;
use crate::tx::{Op, Segmenter, Stage, Tx, Txe};
use crate::wire::{Body, ReadRsp, RmaIovArray, RmaIovs, Rtr};
use crate::work_request::{CompletionInfo, Owner, PacketPayload, PacketPoster, PostResult};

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
#[derive(Clone, Copy)]
struct MrSegment<'a> {
    guard: &'a MrGuard<'a>,
    offset: usize,
    len: usize,
}

impl PacketPayload for MrSegment<'_> {
    fn size(&self) -> usize {
        self.len
    }

    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.guard.copy_out(self.offset, self.len, to)
    }
}

/// Posts the next packet of a response. Returns `None` if the keys do not, or no longer, allow the read.
pub(super) fn post_response(
    out: &mut Segmenter<'_>,
    source: &RmaIovs,
    until: usize,
) -> Option<PostResult> {
    let guard = &MrGuard::new(out.domain, source, Access::REMOTE_READ).ok()?;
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
    let posted = poster.post(header, MrSegment { guard, offset, len }, owner, out.wrs);
    Some(posted.map(|()| out.advance(owner, len, long_cts::stage_after(out.txe, len, until))))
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
    txe.copy_failed = txe.copy_failed || txe.iovs.copy_in(offset, payload).is_err();
    if reassembly.is_complete() {
        (txe.awaits_response, txe.error) = (false, txe.copy_failed.then_some(Error::Copy));
        tx.try_complete(ep, Id::from_wire(recv_id));
    } else if reassembly.take_cts_due() {
        ep.peers.queue_control(peer, Control::ReadCts(Id::from_wire(recv_id)));
    }
    Ok(())
}
