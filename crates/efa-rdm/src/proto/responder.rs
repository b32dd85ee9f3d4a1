//! What the responder of a one-sided operation reports (section 3.3): CQ data, counters and errors.
//!
//! An access that is refused changes no memory. Its requester gets a PEER_ERROR in place of the
//! response that it waits for. If it waits for none, or takes no PEER_ERROR, the responder gets an event.

use efa_core::{CqEntry, Error, Fault, FiAddr, Flags};

use crate::Subprotocol;
use crate::base_ep::BaseEp;
use crate::peer::PeerId;
use crate::proto::peer_error::PendingPeerError;
use crate::proto::{peer_error, rail};

/// Reports a peer's write that has landed.
#[inline(always)]
pub(crate) fn report_write(
    ep: &mut BaseEp,
    how: Subprotocol,
    peer: Option<PeerId>,
    len: usize,
    data: Option<u64>,
) {
    ep.traffic.received.add(how, len);
    if let Some(entry) = count_or_entry(ep, Flags::RMA | Flags::REMOTE_WRITE, peer, len, data)
        && !(ep.rail.is_some() && peer.is_some_and(|id| rail::drops_write(ep, id, entry.data)))
    {
        ep.completions.finish_write(entry);
    }
}

/// Returns the completion of an access that brought CQ data. An access without data is only counted.
#[inline]
pub(super) fn count_or_entry(
    ep: &mut BaseEp,
    flags: Flags,
    peer: Option<PeerId>,
    len: usize,
    data: Option<u64>,
) -> Option<CqEntry> {
    let Some(data) = data else {
        ep.completions.count(flags, true);
        return None;
    };
    let source = peer.map_or(FiAddr::UNKNOWN, |peer| ep.peers.fi_addr_in_poll(peer));
    Some(CqEntry { len, data, source, ..CqEntry::new(0, flags | Flags::REMOTE_CQ_DATA) })
}

/// Refuses an access. `op_id` is the requester's id for its operation, if it waits for a response.
#[cold]
pub(super) fn refuse(ep: &mut BaseEp, peer: PeerId, kind: Flags, op_id: Option<u32>, fault: Fault) {
    ep.completions.count(kind, false);
    let error = access_error(ep, peer, fault);
    match op_id {
        Some(op_id) => peer_error::send(ep, peer, PendingPeerError::response(op_id, error)),
        None => ep.completions.report_async_error(error),
    }
}

/// Builds the error that says why a peer's access was refused.
pub(super) fn access_error(ep: &BaseEp, peer: PeerId, fault: Fault) -> Error {
    let why = match fault {
        Fault::UNSUPPORTED => "refused a peer's atomic, whose operation, type or length is wrong",
        Fault::COPY_FAILED => "failed to copy a peer's access to an accelerator's memory",
        _ => {
            "refused a peer's access to a range that is not registered under its key for that access"
        }
    };
    ep.error(peer, fault, Some(why))
}
