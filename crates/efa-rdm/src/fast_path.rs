//! The fast paths, and the entry points that try one before the general path. This file has those
//! of the transmit side, and [`rx`] those of the receive side.
//!
//! A fast path either handles the common case or returns `None` with no side effect. When it does
//! handle an operation or a packet, it leaves the state that the general path would have left. The
//! simulation checks that: it plays each seed with and without fast paths, and compares the runs.
//!
//! A function with the parameter `INLINE` is compiled twice. The inline copy takes only the most
//! common inputs, for which header layouts and device capabilities are constants. The other copy
//! is called out of line and takes the rest.

mod rx;

use std::hint::cold_path;

use efa_core::internal::{Completions, Iovs};
use efa_core::{Access, Error, FiAddr, Flags, HmemP2p, Iov, Msg, RmaIov};
use efa_device::Qp;
use efa_device::internal::{PeerMemory, Port, QpVisitor};

pub(crate) use self::rx::{receive, recv, try_recv_unexpected};
use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::{Path, Peer, PeerId, PeerTable};
use crate::pool::{Id, Pool};
use crate::proto::batch::Batch;
use crate::proto::select::{Rma, RmaMethod};
use crate::proto::{local_rma, select};
use crate::tx::{Op, Stage, Txe};
use crate::wire::{AtomicKind, Emit, Features, Rta, Rtm, Rtw, Transfer, WriteTransfer};
use crate::work_request::{
    CompletionInfo, Opcode, Owner, PacketPoster, PostSend, READ, RdmaOp, RdmaRequest, Segment,
    WRITE, WorkRequest,
};
use crate::{AtomicIovs, EpAttr, Subprotocol};

/// The fast paths, as the simulation counts them.
#[derive(Clone, Copy, Debug)]
enum FastPath {
    PostSend,
    PostRdma,
    PostEagerWrite,
    PostAtomic,
    Complete,
    PostRecv,
    RecvUnexpected,
    ReceiveEager,
    ReceiveOneSided,
}

/// The switch that turns fast paths off in tests. Without the feature `sim` it compiles to nothing.
#[derive(Debug, Default)]
pub(crate) struct FastPaths {
    #[cfg(feature = "sim")]
    are_off: bool,
    /// How often each [`FastPath`] was taken.
    #[cfg(feature = "sim")]
    pub(crate) taken: [u64; 9],
}

#[cfg(feature = "sim")]
impl FastPaths {
    pub(crate) fn new(attr: &EpAttr) -> Self {
        let are_off = attr.no_fast_paths || std::env::var_os("EFA_TEST_NO_FAST_PATHS").is_some();
        Self { are_off, ..Self::default() }
    }

    fn enter(&self) -> Option<()> {
        (!self.are_off).then_some(())
    }

    fn count(&mut self, path: FastPath) -> Option<()> {
        self.taken[path as usize] += 1;
        Some(())
    }
}

#[cfg(not(feature = "sim"))]
impl FastPaths {
    pub(crate) fn new(_: &EpAttr) -> Self {
        Self::default()
    }

    fn enter(&self) -> Option<()> {
        Some(())
    }

    fn count(&mut self, _: FastPath) -> Option<()> {
        Some(())
    }
}

// The fallbacks below rebuild their arguments (`&[iov]`, `&{ msg }`), so that the inline fast path
// can keep them in registers.

#[inline(always)]
pub(crate) fn send(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &[Iov],
    msg: Msg,
    context: usize,
) -> Result<(), Error> {
    #[inline(never)]
    fn out_of_line(
        engine: &mut Engine,
        port: &mut Port,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        match *iovs {
            [iov] if try_send::<false>(engine, port, iov, *msg, context).is_some() => Ok(()),
            _ => engine.post_send(port, iovs, msg, context),
        }
    }
    let &[iov] = iovs else { return out_of_line(engine, port, iovs, &{ msg }, context) };
    if try_send::<true>(engine, port, iov, msg, context).is_none() {
        cold_path();
        return out_of_line(engine, port, &[iov], &{ msg }, context);
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn write(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &[Iov],
    to: &[RmaIov],
    msg: Msg,
    context: usize,
) -> Result<(), Error> {
    #[inline(never)]
    fn out_of_line(
        engine: &mut Engine,
        port: &mut Port,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        let is_posted = matches!((iovs, to), (&[iov], &[to])
            if try_rdma::<false>(engine, port, WRITE, iov, to, *msg, context).is_some()
                || try_eager_write::<false>(engine, port, iov, to, *msg, context).is_some());
        if is_posted { Ok(()) } else { engine.post_rma(port, WRITE, iovs, to, msg, context) }
    }
    let (&[iov], &[to]) = (iovs, to) else {
        return out_of_line(engine, port, iovs, to, &{ msg }, context);
    };
    if try_rdma::<true>(engine, port, WRITE, iov, to, msg, context).is_none() {
        cold_path();
        if try_local(engine, port, WRITE, iov, to, msg, context).is_none()
            && try_eager_write::<true>(engine, port, iov, to, msg, context).is_none()
        {
            return out_of_line(engine, port, &[iov], &[to], &{ msg }, context);
        }
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn read(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &[Iov],
    from: &[RmaIov],
    msg: Msg,
    context: usize,
) -> Result<(), Error> {
    let (&[iov], &[from]) = (iovs, from) else {
        return engine.post_rma(port, READ, iovs, from, &{ msg }, context);
    };
    if try_rdma::<true>(engine, port, READ, iov, from, msg, context).is_none() {
        cold_path();
        if try_local(engine, port, READ, iov, from, msg, context).is_none() {
            return engine.post_rma(port, READ, &[iov], &[from], &{ msg }, context);
        }
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn atomic(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &AtomicIovs<'_>,
    msg: Msg,
    context: usize,
) -> Result<(), Error> {
    #[inline(never)]
    fn out_of_line(
        engine: &mut Engine,
        port: &mut Port,
        iovs: &AtomicIovs<'_>,
        msg: &Msg,
        info: CompletionInfo,
    ) -> Result<(), Error> {
        if (local_rma::connect(&mut engine.ep, port, msg.to)
            || !local_rma::is_word_sum(iovs.atomic))
            && local_rma::try_atomic::<false>(&mut engine.ep, port, iovs, msg, info).is_some()
        {
            end_local(engine, port, msg.flags);
            return Ok(());
        }
        match try_atomic(engine, port, iovs, msg, info) {
            Some(()) => Ok(()),
            None => engine.post_atomic(port, iovs, msg, info),
        }
    }
    let kind = Flags::ATOMIC | if iovs.results.is_some() { Flags::READ } else { Flags::WRITE };
    let info = CompletionInfo::new(kind, &msg, context);
    if local_rma::is_word_sum(iovs.atomic)
        && local_rma::try_atomic::<true>(&mut engine.ep, port, iovs, &msg, info).is_some()
    {
        end_local(engine, port, msg.flags);
        return Ok(());
    }
    out_of_line(engine, port, iovs, &{ msg }, info)
}

/// Returns the path to a peer if nothing is queued for that peer, so that an operation may go first.
#[inline]
fn idle_path(peer: &Peer) -> Option<&Path> {
    if peer.is_scheduled {
        cold_path();
        return None;
    }
    peer.path.as_ref()
}

/// Posts an eager message that asks for no receipt, without a txe.
#[inline(always)]
pub(crate) fn try_send<const INLINE: bool>(
    engine: &mut Engine,
    port: &mut Port,
    iov: Iov,
    msg: Msg,
    context: usize,
) -> Option<()> {
    let Engine { ep, tx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let payload = payload::<INLINE>(ep, std::slice::from_ref(&iov), msg.flags)?;
    let id = ep.peers.cached(msg.to)?;
    let peer = &mut ep.peers[id];
    (!msg.flags.contains(Flags::DELIVERY_COMPLETE) && !peer.throttles_us).then_some(())?;
    let (msg_id, transfer) = (peer.next_send_id, Transfer::Eager { receipt: None });
    let rtm = Rtm { msg_id, tag: msg.tag, cq_data: msg.data, transfer };
    let info = CompletionInfo::of_send(&msg, context);
    let packet = EagerOp {
        peer: id,
        path: idle_path(peer)?,
        header: rtm,
        payload,
        info,
        msg_id: Some(msg_id),
    };
    packet.post::<INLINE>(port, msg.flags, &mut tx.wrs, &mut ep.completions)?;
    peer.next_send_id = msg_id.wrapping_add(1);
    ep.traffic.sent.add(Subprotocol::Eager, iov.size());
    end_post::<INLINE>(engine, port, msg.flags, FastPath::PostSend)
}

/// Returns how a read or a write of one range moves, if nothing is queued for its peer.
#[inline(always)]
fn rma_method<'a>(
    peers: &'a PeerTable,
    features: &Features,
    is_read: bool,
    (iov, remote): (Iov, RmaIov),
    msg: &Msg,
) -> Option<(PeerId, &'a Path, RmaMethod)> {
    let id = peers.cached(msg.to).filter(|_| remote.len == iov.size() as u64)?;
    let (path, is_inject) = (idle_path(&peers[id])?, !is_read && msg.flags.contains(Flags::INJECT));
    let rma = Rma { is_read, local: &[iov], remote: &[remote], data: msg.data, is_inject };
    Some((id, path, rma.method(path, &peers[id].rdma, features)))
}

/// Posts a read or a write that is one RDMA request, without a txe.
#[inline(always)]
fn try_rdma<const INLINE: bool>(
    engine: &mut Engine,
    port: &mut Port,
    kind: Flags,
    iov: Iov,
    remote: RmaIov,
    msg: Msg,
    context: usize,
) -> Option<()> {
    let Engine { ep, tx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let (len, is_read, local) = (iov.size(), kind == READ, &[iov]);
    let (id, path, method) = rma_method(&ep.peers, &ep.features, is_read, (iov, remote), &msg)?;
    let fits_inject = !msg.flags.contains(Flags::INJECT) || len <= ep.inject_size;
    let op = match method {
        RmaMethod::Rdma(_) if is_read => {
            RdmaOp::Read(iov.sge().filter(|_| len <= ep.settings.read_segment_size)?)
        }
        RmaMethod::Rdma(immediate) => {
            RdmaOp::Write(iov.sge()?, immediate, msg.flags.contains(Flags::HIGH_PPS))
        }
        RmaMethod::RdmaFromCopy(immediate) if !INLINE && fits_inject && !local.may_be_on_gpu() => {
            RdmaOp::WriteCopy(local, immediate)
        }

        _ => return None,
    };
    (!INLINE || tx.wrs.has_spare()).then_some(())?;
    let (route, owner) =
        (&path.route, Owner::Operation(CompletionInfo::new(kind, &msg, context), None));
    let request =
        RdmaRequest { peer: id, route, op, remote: remote.remote()?, owner, wrs: &mut tx.wrs };
    if INLINE {
        let qp = port.adapter(route)?;
        request.visit(qp).ok()?;
        ring_doorbell(qp, msg.flags);
    } else {
        port.net(route)?.accept(request).ok()?;
    }
    ep.traffic.sent.add(if is_read { Subprotocol::RdmaRead } else { Subprotocol::RdmaWrite }, len);
    end_post::<INLINE>(engine, port, msg.flags, FastPath::PostRdma)
}

/// Posts as many of `pieces` as fit as one batch, if the adapter can move them. Returns how many,
/// and their bytes.
pub(crate) fn try_batch(
    engine: &mut Engine,
    port: &mut Port,
    (kind, immediate): (Flags, Option<u32>),
    (iov, remote): (Iov, RmaIov),
    pieces: &[efa_core::Segment],
    (to, context): (FiAddr, usize),
) -> Option<(usize, usize)> {
    let Engine { ep, tx, fast_paths, scheduler, .. } = engine;
    fast_paths.enter()?;
    let (first, is_read) = (iov.part(pieces.first()?.local, pieces[0].len)?, kind == READ);
    let msg = immediate.map_or(Msg::to(to), |data| Msg::to(to).data(data.into()));
    let sample = (first, RmaIov { len: first.size() as u64, ..remote });
    let (id, path, method) = rma_method(&ep.peers, &ep.features, is_read, sample, &msg)?;
    let is_short = |it: &efa_core::Segment| it.len <= ep.settings.read_segment_size;
    (matches!(method, RmaMethod::Rdma(_)) && (!is_read || pieces.iter().all(is_short)))
        .then_some(())?;
    let requests = iov.batch(remote.remote()?, pieces, (is_read, immediate))?;
    let token = tx.wrs.next_id().to_wire().into();
    let count = port.adapter(&path.route)?.rdma_all(&path.route, requests, token);
    let batch = Batch { context, left: count as u32, is_read };
    (count > 0)
        .then(|| tx.wrs.alloc(WorkRequest::construct(id, Owner::Batch(batch), Opcode::Read)))?;
    let how = if is_read { Subprotocol::RdmaRead } else { Subprotocol::RdmaWrite };
    let bytes = pieces[..count].iter().map(|it| it.len).sum();
    ep.traffic.sent.add_all(how, count, bytes);
    scheduler.doorbell_is_pending = true;
    Some((count, bytes))
}

/// Carries out a read or a write of one range on this host, if its target needs no packet for it.
#[inline(always)]
fn try_local(
    engine: &mut Engine,
    port: &mut Port,
    kind: Flags,
    iov: Iov,
    remote: RmaIov,
    msg: Msg,
    context: usize,
) -> Option<()> {
    let Engine { ep, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let (len, is_read) = (iov.size(), kind == READ);
    let route = &idle_path(&ep.peers[ep.peers.cached(msg.to)?])?.route;
    let memory =
        port.peer_memory(route).filter(|it| !it.counts_accesses() && msg.data.is_none())?;
    let limit =
        if msg.flags.contains(Flags::INJECT) { ep.inject_size } else { PeerMemory::MAX_COPY };
    (remote.len == len as u64 && (1..=limit).contains(&len) && !iov.desc().may_be_on_gpu())
        .then_some(())?;
    let (here, access) =
        (iov.keyless_sge()?, if is_read { Access::REMOTE_READ } else { Access::REMOTE_WRITE });
    // Doing a failed access again, on the general path, changes nothing more.
    match memory.mapped(remote.key, remote.addr, len, access) {
        Some(mapped) if is_read => mapped.read(here),
        Some(mapped) => mapped.write(here),
        None if ep.avoids_kernel_copies => return None,
        None => memory.copy(here, remote.key, remote.addr, access),
    }
    .ok()?;
    ep.traffic.sent.add(if is_read { Subprotocol::RdmaRead } else { Subprotocol::RdmaWrite }, len);
    CompletionInfo::new(kind, &msg, context).complete(None, &mut ep.completions);
    end_local(engine, port, msg.flags);
    Some(())
}

/// Ends an operation that needed no packet. It may still end a batch, or a wait.
#[inline(always)]
fn end_local(engine: &mut Engine, port: &mut Port, flags: Flags) {
    let ends_batch = engine.scheduler.doorbell_is_pending && !flags.contains(Flags::MORE);
    if ends_batch || engine.ep.completions.has_waiters() {
        cold_path();
        engine.flush(port);
    }
}

/// Posts a write that is one EAGER_RTW, without a txe.
#[inline(always)]
fn try_eager_write<const INLINE: bool>(
    engine: &mut Engine,
    port: &mut Port,
    iov: Iov,
    remote: RmaIov,
    msg: Msg,
    context: usize,
) -> Option<()> {
    let Engine { ep, tx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let (id, path, method) = rma_method(&ep.peers, &ep.features, false, (iov, remote), &msg)?;
    // Within one host the general path first tries to copy directly.
    (method == RmaMethod::Emulated && !path.caps.finished_once_posted && !ep.writes_in_order)
        .then_some(())?;
    let (info, local) = (CompletionInfo::new(WRITE, &msg, context), &[iov]);
    let needs_receipt = msg.flags.contains(Flags::DELIVERY_COMPLETE)
        || select::write_needs_receipt(path, &ep.peers[id].rdma, info, &ep.completions);
    let payload = payload::<INLINE>(ep, local, msg.flags).filter(|_| !needs_receipt)?;
    let transfer = WriteTransfer::Eager { receipt: None };
    let rtw = Rtw { target: [remote], cq_data: msg.data, transfer };
    let packet = EagerOp { peer: id, path, header: rtw, payload, info, msg_id: None };
    packet.post::<INLINE>(port, msg.flags, &mut tx.wrs, &mut ep.completions)?;
    ep.traffic.sent.add(Subprotocol::EmulatedWrite, iov.size());
    end_post::<INLINE>(engine, port, msg.flags, FastPath::PostEagerWrite)
}

/// Posts an atomic on one element. The packet goes before its txe is made, so that the txe adds
/// nothing to the round trip.
#[inline(always)]
fn try_atomic(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &AtomicIovs<'_>,
    msg: &Msg,
    info: CompletionInfo,
) -> Option<()> {
    let Engine { ep, tx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let AtomicIovs { atomic, operands: &[operand], compares, results, target: &[target] } = *iovs
    else {
        return None;
    };
    let (size, fetches) = (atomic.datatype.size(), results.is_some());
    let is_element = |iovs: &[Iov], is_used| match iovs {
        [only] => is_used && only.size() == size,
        other => !is_used && other.is_empty(),
    };
    let is_one_element = atomic.op.has_operand()
        && (operand.size(), target.len) == (size, size as u64)
        && is_element(compares, atomic.op.has_compare())
        && results.map_or(!atomic.op.must_fetch(), |results| is_element(results, true));
    let is_on_host = !operand.desc().may_be_on_gpu()
        && !compares.may_be_on_gpu()
        && !results.is_some_and(Iovs::may_be_on_gpu);
    let id = ep.peers.cached(msg.to).filter(|_| is_one_element && is_on_host && tx.has_room())?;
    let (peer, txe_id) = (&mut ep.peers[id], tx.txes.next_id());
    let (msg_id, awaits_response) =
        (peer.next_send_id, fetches || msg.flags.contains(Flags::DELIVERY_COMPLETE));
    let kind = AtomicKind::of(atomic.op, fetches, awaits_response.then_some(txe_id.to_wire()));
    let rta = Rta::new(msg_id, [target], atomic, kind, msg.data);
    let owner =
        if awaits_response { Owner::Txe(txe_id) } else { Owner::Operation(info, Some(msg_id)) };
    let mut poster = PacketPoster::new(port, id, idle_path(peer)?);
    poster.post(rta, [&[operand][..], compares], owner, &mut tx.wrs).ok()?;
    let gets_cqe = poster.gets_cqe;
    peer.next_send_id = msg_id.wrapping_add(1);
    ep.traffic.sent.add(Subprotocol::Atomic, size);
    if awaits_response {
        let op = Op::Atomic { atomic, fetches, request: None };
        let txe = Txe::construct(id, results.unwrap_or_default(), op, msg, info);
        tx.txes.alloc(Txe { stage: Stage::Sent, msg_id, posted_wrs: gets_cqe.into(), ..txe });
        ep.monitor.add_operation();
    } else if !gets_cqe {
        info.complete(None, &mut ep.completions);
    }
    end_post::<false>(engine, port, msg.flags, FastPath::PostAtomic)
}

/// Returns the payload of an eager packet. The inline copy takes only host memory that is copied.
#[inline(always)]
fn payload<'a, const INLINE: bool>(
    ep: &BaseEp,
    iovs: &'a [Iov],
    flags: Flags,
) -> Option<Segment<'a>> {
    let (len, is_inject) = (iovs[0].size(), flags.contains(Flags::INJECT));
    let (desc, has_p2p) = (iovs[0].desc(), ep.hmem.p2p != HmemP2p::Disabled);
    let is_taken = match INLINE {
        true => len <= ep.copy_size && !desc.may_be_on_gpu(),
        false if desc.may_be_on_gpu() => !is_inject && has_p2p && desc.lkey().is_some(),
        false => !is_inject || len <= ep.inject_size,
    };
    let is_long = len > ep.settings.max_memcpy_size;
    let is_zero_copy = !INLINE && !is_inject && (is_long || (desc.may_be_on_gpu() && len > 0));
    is_taken.then_some(Segment { iovs, offset: 0, len, is_zero_copy })
}

/// A message or a write that is one packet.
#[derive(Clone, Copy)]
struct EagerOp<'a, H> {
    peer: PeerId,
    path: &'a Path,
    header: H,
    payload: Segment<'a>,
    info: CompletionInfo,
    msg_id: Option<u32>,
}

impl<H: Emit + Copy> EagerOp<'_, H> {
    #[inline(always)]
    fn post<const INLINE: bool>(
        self,
        port: &mut Port,
        flags: Flags,
        wrs: &mut Pool<WorkRequest>,
        completions: &mut Completions,
    ) -> Option<()> {
        let Self { peer, path, .. } = self;
        if let Some(qp) = port.local(&path.route) {
            self.post_with(PacketPoster::without_sender(qp, peer, path)?, wrs, completions)
        } else if let Some(qp) = port.adapter(&path.route)
            && let Some(poster) = PacketPoster::with_connid(&mut *qp, peer, path)
        {
            self.post_with(poster, wrs, completions)?;
            if INLINE {
                ring_doorbell(qp, flags);
            }
            Some(())
        } else if INLINE {
            None
        } else {
            self.post_with(PacketPoster::new(port, peer, path), wrs, completions)
        }
    }

    #[inline(always)]
    fn post_with(
        self,
        mut poster: PacketPoster<'_, impl PostSend>,
        wrs: &mut Pool<WorkRequest>,
        completions: &mut Completions,
    ) -> Option<()> {
        let Self { header, payload, info, msg_id, .. } = self;
        (payload.len <= poster.max_payload(&header)).then_some(())?;
        poster.post(header, payload, Owner::Operation(info, msg_id), wrs).ok()?;
        if !poster.gets_cqe {
            info.complete(None, completions);
        }
        Some(())
    }
}

#[inline(always)]
fn ring_doorbell(qp: &mut impl Qp, flags: Flags) {
    if !flags.contains(Flags::MORE) {
        qp.flush();
    }
}

/// Ends a successful post. An inline copy has already rung the doorbell of its own queue pair.
#[inline(always)]
fn end_post<const INLINE: bool>(
    engine: &mut Engine,
    port: &mut Port,
    flags: Flags,
    path: FastPath,
) -> Option<()> {
    if flags.contains(Flags::MORE) {
        engine.scheduler.doorbell_is_pending = true;
    } else if !INLINE {
        engine.flush(port);
    } else if engine.scheduler.doorbell_is_pending || engine.ep.completions.has_waiters() {
        cold_path();
        engine.flush(port);
    }
    engine.fast_paths.count(path)
}

/// Handles the successful CQE of a work request that is a whole operation, or not the last of a batch.
#[inline(always)]
pub(crate) fn try_complete(engine: &mut Engine, id: Id<WorkRequest>) -> Option<()> {
    let Engine { ep, tx, scheduler, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let request = tx.wrs.get_mut(id)?;
    let &mut WorkRequest { peer, owner: Owner::Operation(info, _), .. } = request else {
        cold_path();
        let Owner::Batch(Batch { left: left @ 2.., .. }) = &mut request.owner else { return None };
        *left -= 1;
        return Some(());
    };
    tx.wrs.release(id);
    if scheduler.has_backed_off {
        ep.peers[peer].backoff.reset();
    }
    info.complete(None, &mut ep.completions);
    fast_paths.count(FastPath::Complete)
}
