//! What an endpoint does only as a rail of a group: it stops counting writes whose immediate was
//! reset, and drops the traffic of groups that were removed. The notices are an addition to protocol v4.
//!
//! An immediate does not say when its write was started. So after a reset, a peer's writes with that
//! immediate are dropped until the peer answers that its older writes have completed.

use efa_core::{Addr, Error, FiAddr, RmaIov};
use efa_device::Gid;
use rustc_hash::FxHashMap;

use crate::base_ep::BaseEp;
use crate::matching::Pattern;
use crate::peer::{Peer, PeerId, State};
use crate::rx::Rx;
use crate::scheduler::control::Control;
use crate::tx::Tx;
use crate::wire::Features;
use crate::wire::notice::{Notice, NoticeKind};
use crate::work_request::Owner;

/// The smallest number of entries at which the table of peers is swept.
const MIN_SWEEP: usize = 64;

/// The state that an endpoint has as a rail.
#[derive(Debug, Default)]
pub(crate) struct Rail {
    /// Keyed by address, since a group may be removed before each of its rails has sent a packet.
    peers: FxHashMap<(Gid, u16, u32), RailPeer>,
    /// At this many entries, those of peers that have left the peer table are dropped.
    sweep_at: usize,
    /// The serial of the last `Removed` or `Inserted` notice that was sent.
    serial: u64,
}

/// What a rail knows about one peer.
#[derive(Debug, Default)]
struct RailPeer {
    addr: Addr,
    /// By immediate: the serial of each `Reset` notice that the peer has not answered.
    resets: FxHashMap<Option<u64>, u64>,
    is_removed: bool,
    has_removed_us: bool,
    /// The serial of the notice that last changed `has_removed_us`.
    last_serial: u64,
    /// A notice was not delivered in time, and the peer has sent none since.
    is_late: bool,
}

/// Makes an unused endpoint a rail.
pub(crate) fn enable(ep: &mut BaseEp) {
    ep.features |= Features::NOTICE;
    ep.rail.get_or_insert_default();
    ep.completions.set_forwarded();
}

/// Stops counting the writes with `immediate` of every peer that may have started one.
pub(crate) fn reset_immediate(ep: &mut BaseEp, immediate: u64, serial: u64) {
    for id in ep.peers.ids() {
        // A group starts a handshake with each peer that it inserts, so an unknown peer has no write.
        if !matches!(ep.peers[id].state, State::Unknown) && !is_removed(ep, id) {
            reset(ep, id, Some(immediate), serial);
        }
    }
}

fn reset(ep: &mut BaseEp, id: PeerId, immediate: Option<u64>, serial: u64) {
    if takes_notices(&ep.peers[id])
        && let Some(peer) = entry(ep, ep.peers[id].addr)
    {
        peer.resets.insert(immediate, serial);
        send(ep, id, Notice { kind: NoticeKind::Reset, immediate, serial });
    }
}

/// Drops the writes and the unexpected messages of `addr` until it is inserted again, and cancels
/// the receives that name it.
pub(crate) fn remove_peer(rx: &mut Rx, ep: &mut BaseEp, addr: Addr, serial: u64) {
    entry(ep, addr).into_iter().for_each(|peer| peer.is_removed = true);
    let Some(id) = ep.peers.find(&addr) else { return };
    send_membership(ep, id);
    reset(ep, id, None, serial);
    for tag in [None, Some(0)] {
        rx.discard(ep, tag, Pattern { tag: 0, ignore: u64::MAX, source: Some(id.0) });
    }
    rx.recvs.fail_directed(id, &Error::Canceled, &mut ep.completions);
}

/// Undoes [`remove_peer`]. Returns whether a notice was queued for the peer.
pub(crate) fn insert_peer(ep: &mut BaseEp, addr: Addr) -> bool {
    let peer = ep.rail.as_mut().and_then(|rail| rail.peers.get_mut(&addr.id()));
    let was_removed = peer.is_some_and(|peer| std::mem::take(&mut peer.is_removed));
    ep.peers.find(&addr).filter(|_| was_removed).map(|id| send_membership(ep, id)).is_some()
}

/// Returns the peers that a notice may not have reached yet, except those that are already late.
pub(crate) fn undelivered_notices<'a>(
    tx: &'a Tx,
    ep: &'a BaseEp,
) -> impl Iterator<Item = PeerId> + 'a {
    let is_notice = |control: &Control| matches!(control, Control::Notice(_));
    let queued = ep.peers.scheduled.iter().copied();
    let queued = queued.filter(move |&id| ep.peers[id].control_queue.iter().any(is_notice));
    let posted = tx.wrs.iter().filter(|(_, wr)| matches!(wr.owner, Owner::Query));
    let all = queued.chain(posted.map(|(_, wr)| wr.peer));
    all.filter(|&id| find(ep, id).is_some_and(|peer| !peer.is_late))
}

/// Marks the peers with undelivered notices as late, so that they are not waited for again.
pub(crate) fn mark_late(tx: &Tx, ep: &mut BaseEp) {
    for id in Vec::from_iter(undelivered_notices(tx, ep)) {
        entry(ep, ep.peers[id].addr).into_iter().for_each(|peer| peer.is_late = true);
    }
}

/// Whether a peer has removed this endpoint. If so it is queried, since its `Inserted` may have been lost.
pub(crate) fn is_removed_by(ep: &mut BaseEp, id: PeerId) -> bool {
    let is_removed = find(ep, id).is_some_and(|peer| peer.has_removed_us);
    if is_removed {
        send(ep, id, Notice { kind: NoticeKind::Query, immediate: None, serial: 0 });
    }
    is_removed
}

/// Whether this endpoint is a rail whose group has removed the peer.
#[inline]
pub(super) fn is_removed(ep: &BaseEp, id: PeerId) -> bool {
    find(ep, id).is_some_and(|peer| peer.is_removed)
}

/// Whether a write that has landed goes unreported. If so its notice is repeated, in case it was lost.
#[inline(never)]
pub(super) fn drops_write(ep: &mut BaseEp, id: PeerId, immediate: u64) -> bool {
    let Some(peer) = find(ep, id) else { return false };
    let (is_removed, kind) = (peer.is_removed, NoticeKind::Reset);
    let unanswered = [Some(immediate), None].map(|immediate| {
        let serial =
            *peer.resets.get(&immediate).filter(|_| ep.peers[id].may_have(Features::NOTICE))?;
        Some(Notice { kind, immediate, serial })
    });
    repeat(ep, id, is_removed, unanswered.into_iter().flatten());
    is_removed || unanswered != [None; 2]
}

/// Repeats the notices that a peer may have missed while it was unresponsive.
pub(crate) fn repeat_notices(ep: &mut BaseEp, id: PeerId) {
    let Some(peer) = find(ep, id) else { return };
    let notice = |(&immediate, &serial)| Notice { kind: NoticeKind::Reset, immediate, serial };
    let (is_removed, unanswered) =
        (peer.is_removed, Vec::from_iter(peer.resets.iter().map(notice)));
    repeat(ep, id, is_removed, unanswered);
}

fn repeat(ep: &mut BaseEp, id: PeerId, is_removed: bool, resets: impl IntoIterator<Item = Notice>) {
    if is_removed {
        send_membership(ep, id);
    }
    resets.into_iter().for_each(|notice| send(ep, id, notice));
}

/// Handles an eager RTW that is a notice. Returns `false` for an ordinary write.
pub(super) fn on_rtw(ep: &mut BaseEp, id: PeerId, target: &[RmaIov], data: Option<u64>) -> bool {
    let (&[range], Some(data)) = (target, data) else { return false };
    let Some(notice @ Notice { kind, immediate, serial }) = Notice::from_write(range, data) else {
        return false;
    };
    let source = ep.peers.fi_addr_in_poll(id);
    let Some(peer) = entry(ep, ep.peers[id].addr) else { return false };
    peer.is_late = false;
    match kind {
        // Nothing is written to a peer that is not in the address vector.
        NoticeKind::Reset if source == FiAddr::UNKNOWN => {
            send(ep, id, Notice { kind: NoticeKind::Drained, ..notice })
        }
        NoticeKind::Reset => ep.completions.push_rx(notice.to_entry(source)),
        NoticeKind::Drained if peer.resets.get(&immediate) == Some(&serial) => {
            _ = peer.resets.remove(&immediate)
        }
        NoticeKind::Removed | NoticeKind::Inserted if peer.last_serial < serial => {
            (peer.last_serial, peer.has_removed_us) = (serial, kind == NoticeKind::Removed);
            ep.completions.push_rx(notice.to_entry(source));
        }
        NoticeKind::Query if !peer.is_removed => send_membership(ep, id),
        NoticeKind::Drained | NoticeKind::Removed | NoticeKind::Inserted | NoticeKind::Query => {}
    }
    true
}

/// Tells a peer whether it is now removed or inserted.
fn send_membership(ep: &mut BaseEp, id: PeerId) {
    let kind = if is_removed(ep, id) { NoticeKind::Removed } else { NoticeKind::Inserted };
    let Some(rail) = &mut ep.rail else { return };
    rail.serial += 1;
    let serial = rail.serial;
    send(ep, id, Notice { kind, immediate: None, serial });
}

/// Queues a notice. It does not wait for the handshake, or a later operation could overtake it.
fn send(ep: &mut BaseEp, id: PeerId, notice: Notice) {
    if takes_notices(&ep.peers[id]) {
        ep.peers.queue_control(id, Control::Notice(notice));
    }
}

fn takes_notices(peer: &Peer) -> bool {
    peer.may_have(Features::NOTICE) && peer.state.final_error().is_none()
}

#[inline]
fn find(ep: &BaseEp, id: PeerId) -> Option<&RailPeer> {
    ep.rail.as_ref()?.peers.get(&ep.peers[id].addr.id())
}

/// Returns the entry for `addr`, and creates it if need be. Returns `None` unless this is a rail.
fn entry(ep: &mut BaseEp, addr: Addr) -> Option<&mut RailPeer> {
    let rail = ep.rail.as_mut()?;
    if rail.peers.len() >= rail.sweep_at.max(MIN_SWEEP) {
        rail.peers.retain(|_, peer| ep.peers.find(&peer.addr).is_some());
        rail.sweep_at = 2 * rail.peers.len();
    }
    Some(rail.peers.entry(addr.id()).or_insert_with(|| RailPeer { addr, ..RailPeer::default() }))
}
