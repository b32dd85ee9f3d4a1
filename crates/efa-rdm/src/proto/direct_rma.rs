//! Direct read (section 4.1) and direct write (section 4.6): the device's RDMA, with no packets.

use efa_core::internal::{Iovs, Pinned};
use efa_core::{Access, Domain, Fault, Iov};
use efa_device::{Origin, PostError};

use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::proto::select::RmaMethod;
use crate::proto::{in_order, responder};
use crate::recovery::resync;
use crate::tx::{Op, Segmenter, Stage, Txe};
use crate::wire::Sender;
use crate::work_request::{PostResult, RdmaOp, RdmaRequest};

/// Moves a new read or write to [`Stage::Rdma`], if `method` is RDMA and its buffer can be registered.
pub(super) fn start(txe: &mut Txe, method: RmaMethod, domain: &Domain) -> PostResult {
    let is_unregistered = |iov: &Iov| iov.desc().lkey().is_none();
    match method {
        RmaMethod::Rdma(_) if txe.iovs.iter().any(is_unregistered) => {
            // Only a txe could hold the registrations, and there is no room for one.
            if txe.is_over_limit {
                return Err(PostError::RouteFull);
            }
            let access = if txe.op.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
            let iovs = txe.iovs.iter().copied().filter(is_unregistered);
            match iovs.map(|iov| Pinned::construct(domain, iov, access)).collect() {
                Ok(registrations) => txe.registrations = registrations,
                Err(error) => {
                    tracing::debug!("using packets rather than RDMA: {error}");
                    return Ok(());
                }
            }
            let iovs = txe.iovs.iter_mut().filter(|iov| is_unregistered(iov));
            iovs.zip(&txe.registrations).for_each(|(iov, registered)| *iov = registered.iov());
        }
        RmaMethod::Rdma(_) => {}
        RmaMethod::RdmaFromCopy(_) => txe.writes_from_copy = true,
        RmaMethod::AwaitHandshake | RmaMethod::Emulated => return Ok(()),
    }
    (txe.stage, txe.awaits_response, txe.read_source) = (Stage::Rdma, false, None);
    Ok(())
}

/// Posts one RDMA request, as long as the current ranges of both sides and the device allow.
pub(super) fn post(out: &mut Segmenter<'_>, is_in_order: bool) -> PostResult {
    let (txe, bad_key) = (&*out.txe, PostError::Failed(Fault::BAD_LOCAL_KEY));
    let (Op::Write(remote) | Op::Read(remote, _)) = &txe.op else { return Err(bad_key) };
    let there = remote.rest(txe.sent).or(remote.first().copied()).ok_or(bad_key)?;
    let immediate = txe.cq_data.map(|data| data as u32);
    let (op, len) = if txe.writes_from_copy {
        (RdmaOp::WriteCopy(&txe.iovs, immediate), txe.len)
    } else {
        let limit = if txe.op.fetches() { out.settings.read_segment_size } else { usize::MAX };
        let mut len = (there.len as usize).min(out.path.caps.max_rdma_size).min(limit);
        if is_in_order && len < there.len as usize {
            len = in_order::whole_blocks(there.addr, len);
        }
        let here = txe.iovs.parts(txe.sent, len).next().or(txe.iovs.first().copied());
        let sge = here.and_then(|iov| iov.sge()).ok_or(bad_key)?;
        (
            if txe.op.fetches() {
                RdmaOp::Read(sge)
            } else {
                RdmaOp::Write(sge, immediate, txe.is_high_pps)
            },
            sge.size() as usize,
        )
    };
    let (route, owner, remote) = (&out.path.route, out.owner(len)?, there.remote().ok_or(bad_key)?);
    let request = RdmaRequest { peer: txe.peer, route, op, remote, owner, wrs: out.wrs };
    out.port.net(route).ok_or(PostError::Failed(Fault::BAD_ROUTE))?.accept(request)?;
    out.advance(owner, len, Stage::Rdma);
    Ok(())
}

/// Reports a write with an immediate from a peer that is unknown, or is not connected.
#[cold]
#[inline(never)]
pub(crate) fn on_write_from_unknown(ep: &mut BaseEp, from: Origin<'_>, len: usize, immediate: u32) {
    let peer = ep.peers.identify(&from, &Sender::default());
    peer.into_iter().for_each(|id| resync::retry(&mut ep.peers, id));
    responder::report_write(ep, Subprotocol::RdmaWrite, peer, len, Some(immediate.into()));
}
