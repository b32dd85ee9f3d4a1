//! Reads, writes and atomics between processes of one host, which the requester carries out itself:
//! through a mapping, or else with a system call. An ACCESSED packet follows if the target needs a
//! completion or a count. This is an addition to protocol v4, used only on shared memory.

use efa_core::internal::Iovs;
use efa_core::{Access, Atomic, AtomicOp, Datatype, Error, Fault, FiAddr, Flags, Iov, Msg, RmaIov};
use efa_device::internal::{Denial, PeerMemory, Port};

use efa_device::{Reader, Writer};

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::PeerId;
use crate::proto::responder;
use crate::tx::{Op, Stage, Txe};
use crate::wire::notice::Notice;
use crate::wire::{Accessed, RmaIovs};
use crate::work_request::CompletionInfo;
use crate::{AtomicIovs, Subprotocol};

/// Carries out a read or a write now, if its peer is on this host and the kernel allows that.
/// Returns `false` if the operation is still to be done, by the adapter or in packets.
pub(crate) fn try_copy(
    engine: &mut Engine,
    port: &mut Port,
    id: PeerId,
    iovs: &[Iov],
    op: &Op,
    msg: &Msg,
    info: CompletionInfo,
) -> Result<bool, Error> {
    let ep = &mut engine.ep;
    let (remote, access, how) = match op {
        // A notice names no region.
        Op::Write(to) if Notice::from_write(to[0], 0).is_some() => return Ok(false),
        Op::Write(to) => (to, Access::REMOTE_WRITE, Subprotocol::RdmaWrite),
        Op::Read(from, _) => (from, Access::REMOTE_READ, Subprotocol::RdmaRead),
        _ => return Ok(false),
    };
    // If the route cannot be opened, that happens again, and is reported, once the operation is queued.
    if !ep.ensure_path(port, id) {
        return Ok(false);
    }
    let memory = ep.peers[id].path.as_ref().and_then(|path| port.peer_memory(&path.route));
    let Some(memory) = memory else { return Ok(false) };
    let cq_data = msg.data.filter(|_| !op.fetches());
    let needs_packet = cq_data.is_some() || memory.counts_accesses();
    if needs_packet && !engine.tx.has_room() {
        return Err(ep.again());
    }
    let is_mapped = |it: &RmaIov| memory.mapped(it.key, it.addr, it.len as usize, access).is_some();
    if ep.avoids_kernel_copies && !remote.iter().all(is_mapped) {
        return Ok(false);
    }
    match copy(memory, iovs, remote, access) {
        Err(Denial::Indirect) => return Ok(false),
        Err(Denial::BadKey) => {
            info.complete(Some(ep.error(id, Fault::BAD_REMOTE_KEY, None)), &mut ep.completions);
            return Ok(true);
        }
        Ok(()) => ep.traffic.sent.add(how, iovs.total()),
    }
    if needs_packet {
        let accessed = Accessed { is_write: !op.fetches(), len: iovs.total() as u64, cq_data };
        let txe = Txe::construct(id, &[], Op::Accessed(accessed), &Msg::to(msg.to), info);
        engine.enqueue(port, Txe { stage: Stage::Partial, ..txe });
    } else {
        info.complete(None, &mut ep.completions);
    }
    Ok(true)
}

/// Moves the bytes, after checking every range.
fn copy(
    memory: &mut PeerMemory,
    iovs: &[Iov],
    remote: &RmaIovs,
    access: Access,
) -> Result<(), Denial> {
    // No copy would show that the target has exited.
    if iovs.total() == 0 {
        memory.check_owner()?;
    }
    // An adapter does not check the key of an empty range either.
    let mut ranges = remote.iter().filter(|range| range.len > 0);
    ranges.try_for_each(|range| memory.check(range.key, range.addr, range.len, access))?;
    iovs.iter()
        .try_for_each(|iov| iov.part(0, 0)?.keyless_sge().map(drop))
        .ok_or(Denial::Indirect)?;
    let mut done = 0;
    while let Some(there) = remote.rest(done) {
        let here = iovs.parts(done, (there.len as usize).min(PeerMemory::MAX_COPY)).next();
        let here = here.and_then(|iov| iov.keyless_sge()).ok_or(Denial::Indirect)?;
        memory.copy(here, there.key, there.addr, access)?;
        done += here.size() as usize;
    }
    Ok(())
}

/// Makes a peer on this host ready for [`try_atomic`]. Returns whether it was not, and is now.
#[inline]
pub(crate) fn connect(ep: &mut BaseEp, port: &mut Port, to: FiAddr) -> bool {
    ep.peers.cached(to).is_none_or(|id| ep.peers[id].path.is_none())
        && ep.resolve(to).is_ok_and(|id| {
            ep.domain().device().is_local(&ep.peers[id].addr) && ep.ensure_path(port, id)
        })
}

/// Whether `atomic` is the one that a single instruction does.
#[inline(always)]
pub(crate) fn is_word_sum(atomic: Atomic) -> bool {
    atomic.op == AtomicOp::Sum && matches!(atomic.datatype, Datatype::I64 | Datatype::U64)
}

/// Carries out an atomic on one element now, if that is mapped and nothing that was posted earlier is
/// still to take effect. Returns `None`, with no side effect, if it must go in a packet.
#[inline(always)]
pub(crate) fn try_atomic<const IS_WORD_SUM: bool>(
    ep: &mut BaseEp,
    port: &mut Port,
    iovs: &AtomicIovs<'_>,
    msg: &Msg,
    info: CompletionInfo,
) -> Option<()> {
    let AtomicIovs { atomic, operands, compares, results, target: &[target] } = *iovs else {
        return None;
    };
    let peer = &ep.peers[ep.peers.cached(msg.to)?];
    let (op, size) = if IS_WORD_SUM {
        (AtomicOp::Sum, size_of::<u64>())
    } else {
        (atomic.op, atomic.datatype.size())
    };
    let access = if IS_WORD_SUM { Access::REMOTE_WRITE } else { atomic.access() };
    let route = &peer.path.as_ref().filter(|_| !peer.is_scheduled && msg.data.is_none())?.route;
    let (memory, ring) = port.peer_memory_and_ring(route).filter(|it| !it.0.counts_accesses())?;
    let mapped = memory.mapped(target.key, target.addr, size, access)?;
    (target.len == size as u64 && ring.is_drained()).then_some(())?;
    let result = match results {
        Some(&[result]) if is_element(result, size) => Some(result),
        None if !op.must_fetch() => None,
        _ => return None,
    };
    let operand = if op.has_operand() { element(operands, size)? } else { 0 };
    let compare = if op.has_compare() {
        element(compares, size)?
    } else {
        compares.iter().all(|it| it.size() == 0).then_some(0)?
    };
    let old = if IS_WORD_SUM {
        mapped.fetch_add(operand)
    } else {
        mapped.update(move |old| atomic.next(old, operand, compare))
    };
    let old = old.ok()?.to_le_bytes();
    // A copy into host memory cannot fail, and takes as many bytes as the element has.
    _ = result.map(|result| [result].copy_in(0, Reader::from(&old[..])));
    ep.traffic.sent.add(Subprotocol::Atomic, size);
    info.complete(None, &mut ep.completions);
    Some(())
}

#[inline(always)]
fn is_element(iov: Iov, size: usize) -> bool {
    iov.size() == size && !iov.desc().may_be_on_gpu()
}

/// Reads `iovs` as the low bytes of a word, if they are one element in host memory.
#[inline(always)]
fn element(iovs: &[Iov], size: usize) -> Option<u64> {
    let (&[iov], mut bytes) = (iovs, [0; size_of::<u64>()]) else { return None };
    is_element(iov, size).then_some(())?;
    [iov].copy_out(0, bytes.len(), &mut Writer::from(&mut bytes[..])).ok()?;
    Some(u64::from_le_bytes(bytes))
}

pub(super) fn on_accessed(ep: &mut BaseEp, peer: PeerId, accessed: &Accessed) {
    let len = usize::try_from(accessed.len).unwrap_or(usize::MAX);
    if accessed.is_write {
        responder::report_write(ep, Subprotocol::RdmaWrite, Some(peer), len, accessed.cq_data);
    } else {
        ep.completions.count(Flags::REMOTE_READ, true);
    }
}
