//! Reads and writes between processes of one host, which the initiator carries out by itself.

use efa_core::internal::Iovs;
use efa_core::{Access, Error, Fault, Flags, Iov, Msg};
use efa_device::internal::Port;
use efa_device::internal::{Denial, PeerMemory};

use super::Engine;
use crate::peer::PeerId;
use crate::txe::{Op, Report, Stage, Txe};
use crate::wire::{Accessed, RmaIovs};
use crate::{Notice, Subprotocol};

/// The most that one system call moves, and so the most that closing a region waits for.
const STEP: usize = 4 << 20;

impl Engine {
    /// Moves the bytes of `op` now, if its peer is on this host and the kernel allows that. With
    /// `false` it is still to be done, by the adapter or in packets.
    pub(super) fn try_local_rma(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        op: &Op,
        msg: &Msg,
        report: Report,
    ) -> Result<bool, Error> {
        let (remote, access, how) = match op {
            // A notice names no region.
            Op::Write(to) if Notice::from_write(to[0], 0).is_some() => return Ok(false),
            Op::Write(to) => (to, Access::REMOTE_WRITE, Subprotocol::RdmaWrite),
            Op::Read(from, _) => (from, Access::REMOTE_READ, Subprotocol::RdmaRead),
            _ => return Ok(false),
        };
        let id = self.peers.resolve(msg.to)?;
        // A failure shows again, and is reported, when the operation is queued.
        if !self.peers[id].state.is_open()
            || (self.peers[id].path.is_none() && self.path_alloc(port, id).is_err())
        {
            return Ok(false);
        }
        let memory = self.peers[id].path.as_ref().and_then(|path| port.peer_memory(&path.route));
        let Some(memory) = memory else { return Ok(false) };
        let cq_data = msg.data.filter(|_| !op.fetches());
        let needs_packet = cq_data.is_some() || memory.counts_accesses();
        if needs_packet && !self.has_tx_room() {
            return Err(self.again());
        }
        match copy(memory, iovs, remote, access) {
            Err(Denial::Indirect) => return Ok(false),
            Err(Denial::BadKey) => {
                let error = self.peer_error(id, Fault::BAD_REMOTE_KEY, None);
                report.complete(Some(error), &mut self.completions);
                return Ok(true);
            }
            Ok(()) => self.traffic.sent.note(how, iovs.total()),
        }
        if needs_packet {
            let accessed = Accessed { is_write: !op.fetches(), len: iovs.total() as u64, cq_data };
            let txe = Txe::construct(id, &[], Op::Announce(accessed), &Msg::to(msg.to), report);
            self.enqueue(port, Txe { stage: Stage::Partial, ..txe });
        } else {
            report.complete(None, &mut self.completions);
        }
        Ok(true)
    }

    pub(super) fn on_accessed(&mut self, peer: PeerId, accessed: &Accessed) {
        let len = usize::try_from(accessed.len).unwrap_or(usize::MAX);
        if accessed.is_write {
            self.note_written(Subprotocol::RdmaWrite, Some(peer), len, accessed.cq_data);
        } else {
            self.completions.count(Flags::REMOTE_READ, true);
        }
    }
}

/// Every range is checked before any byte moves.
fn copy(
    memory: &mut PeerMemory,
    iovs: &[Iov],
    remote: &RmaIovs,
    access: Access,
) -> Result<(), Denial> {
    memory.check_owner()?;
    // An adapter does not look at the key of an empty range either.
    let mut ranges = remote.iter().filter(|range| range.len > 0);
    ranges.try_for_each(|range| memory.check(range.key, range.addr, range.len, access))?;
    iovs.iter()
        .try_for_each(|iov| iov.part(0, 0)?.keyless_sge().map(drop))
        .ok_or(Denial::Indirect)?;
    let mut done = 0;
    while let Some(there) = remote.rest(done) {
        let here = iovs.parts(done, (there.len as usize).min(STEP)).next();
        let here = here.and_then(|iov| iov.keyless_sge()).ok_or(Denial::Indirect)?;
        memory.copy(here, there.key, there.addr, access)?;
        done += here.size() as usize;
    }
    Ok(())
}
