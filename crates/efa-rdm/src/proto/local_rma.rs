//! Reads and writes between processes of one host, which the requester carries out with a system
//! call. An ACCESSED packet follows if the target needs a completion or a count. This is an
//! addition to protocol v4, used only on shared memory.

use efa_core::internal::Iovs;
use efa_core::{Access, Error, Fault, Flags, Iov, Msg};
use efa_device::internal::{Denial, PeerMemory, Port};

use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::PeerId;
use crate::proto::responder;
use crate::tx::{Op, Stage, Txe};
use crate::wire::notice::Notice;
use crate::wire::{Accessed, RmaIovs};
use crate::work_request::CompletionInfo;

/// The most bytes that one system call moves, and so the most that closing a region waits for.
const MAX_COPY: usize = 4 << 20;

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
    if !ep.try_path_alloc(port, id) {
        return Ok(false);
    }
    let memory = ep.peers[id].path.as_ref().and_then(|path| port.peer_memory(&path.route));
    let Some(memory) = memory else { return Ok(false) };
    let cq_data = msg.data.filter(|_| !op.fetches());
    let needs_packet = cq_data.is_some() || memory.counts_accesses();
    if needs_packet && !engine.tx.has_room() {
        return Err(ep.again());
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
    memory.check_owner()?;
    // An adapter does not check the key of an empty range either.
    let mut ranges = remote.iter().filter(|range| range.len > 0);
    ranges.try_for_each(|range| memory.check(range.key, range.addr, range.len, access))?;
    iovs.iter()
        .try_for_each(|iov| iov.part(0, 0)?.keyless_sge().map(drop))
        .ok_or(Denial::Indirect)?;
    let mut done = 0;
    while let Some(there) = remote.rest(done) {
        let here = iovs.parts(done, (there.len as usize).min(MAX_COPY)).next();
        let here = here.and_then(|iov| iov.keyless_sge()).ok_or(Denial::Indirect)?;
        memory.copy(here, there.key, there.addr, access)?;
        done += here.size() as usize;
    }
    Ok(())
}

pub(super) fn on_accessed(ep: &mut BaseEp, peer: PeerId, accessed: &Accessed) {
    let len = usize::try_from(accessed.len).unwrap_or(usize::MAX);
    if accessed.is_write {
        responder::report_write(ep, Subprotocol::RdmaWrite, Some(peer), len, accessed.cq_data);
    } else {
        ep.completions.count(Flags::REMOTE_READ, true);
    }
}
