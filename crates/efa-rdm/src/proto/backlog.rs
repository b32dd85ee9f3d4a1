//! Limits the backlog: the memory that peers make an endpoint hold for them.
//!
//! Protocol v4 has no credits for eager data, and to stop posting receives would also stop the
//! packet that ends the wait. So past the soft limit, efa-rs senders get a THROTTLE and keep their
//! payloads until they are matched. Past the hard limit, the peer that holds the most is banned.

use efa_core::Fault;
use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::peer::{Peer, PeerId, PeerTable, State};
use crate::recovery::teardown;
use crate::rx::Rxe;
use crate::scheduler::control::Control;
use crate::tx::Txe;
use crate::wire::{Features, Throttle};

/// The bytes charged for an rxe, with its entries in the tables that find it.
const RXE_COST: usize = size_of::<Rxe>() + 128;
/// The bytes charged for a message's entry in the reorder buffer.
const REORDER_COST: usize = 64;
/// The memory of a smaller backlog is not worth returning to the system.
const MIN_TRIM: usize = 8 << 20;

/// The history of an endpoint's backlog.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// The highest backlog since memory was last returned to the system.
    peak: usize,
    /// The peers that have been told to keep their payloads.
    pub(crate) throttled: Vec<PeerId>,
}

impl Backlog {
    /// Whether a burst has taken memory that is still to be returned to the system.
    pub(crate) fn needs_trim(&self) -> bool {
        self.peak > MIN_TRIM
    }
}

/// Returns the size of the backlog.
#[inline]
pub(crate) fn bytes(Engine { ep, tx, rx, reorder, .. }: &Engine) -> usize {
    let entries =
        rx.rxes.len() * RXE_COST + tx.responses * size_of::<Txe>() + reorder.len() * REORDER_COST;
    entries + rx.pkes.bytes() + reorder.pkes.bytes() + ep.local_reads.pkes.bytes()
}

/// Applies the limits after a packet from `id`. `before` is the size of the backlog before it.
#[inline]
pub(crate) fn limit(engine: &mut Engine, id: PeerId, before: usize) {
    let size = bytes(engine);
    engine.backlog.peak = engine.backlog.peak.max(size);
    if size > before.max(engine.ep.settings.backlog_soft_limit) {
        throttle_or_evict(engine, id, size);
    }
    limit_responses(engine, id);
}

/// Bans a peer whose queued responses are over the hard limit. A THROTTLE would not reduce those.
#[inline]
pub(crate) fn limit_responses(engine: &mut Engine, id: PeerId) {
    let peer = &engine.ep.peers[id];
    if peer.response_bytes + peer.control_queue.len() * size_of::<Control>()
        > engine.ep.settings.backlog_hard_limit
    {
        evict(engine, id);
    }
}

#[cold]
fn throttle_or_evict(engine: &mut Engine, id: PeerId, size: usize) {
    let peer = &engine.ep.peers[id];
    if peer.our_throttle_serial.is_multiple_of(2)
        && peer.state.final_error().is_none()
        && peer.has_addition(Features::THROTTLE)
    {
        engine.backlog.throttled.push(id);
        toggle_throttle(&mut engine.ep.peers, id);
    }
    if size > engine.ep.settings.backlog_hard_limit
        && let Some(largest) = largest_user(engine)
    {
        evict(engine, largest);
    }
}

fn toggle_throttle(peers: &mut PeerTable, id: PeerId) {
    let epoch = peers[id].our_throttle_serial.wrapping_add(1);
    peers[id].our_throttle_serial = epoch;
    peers.queue_control(id, Control::Throttle(epoch));
}

/// Releases the throttled peers once the backlog is down to half the soft limit.
pub(crate) fn end_throttling(engine: &mut Engine) {
    if !engine.backlog.throttled.is_empty()
        && bytes(engine) <= engine.ep.settings.backlog_soft_limit / 2
    {
        engine.backlog.throttled.drain(..).for_each(|id| toggle_throttle(&mut engine.ep.peers, id));
    }
}

pub(super) fn on_throttle(peer: &mut Peer, &Throttle { epoch }: &Throttle) {
    if epoch.wrapping_sub(peer.their_throttle_serial) as i32 > 0 {
        (peer.their_throttle_serial, peer.throttles_us) = (epoch, epoch % 2 == 1);
    }
}

/// Returns the memory of a burst to the system, once most of that burst has been received.
pub(crate) fn trim(engine: &mut Engine) {
    if engine.backlog.needs_trim() && bytes(engine) < engine.backlog.peak / 4 {
        engine.backlog.peak = bytes(engine);
        engine.rx.shrink();
        engine.reorder.shrink();
        engine.ep.local_reads.shrink();
        engine.ep.completions.shrink();
        efa_os::memory::trim_heap();
    }
}

/// Returns the peer whose eviction would free the most.
fn largest_user(Engine { ep, tx, rx, reorder, .. }: &Engine) -> Option<PeerId> {
    let rxes = rx.rxes.iter().filter(|(_, rxe)| rxe.claim_token.is_none());
    let rxes = rxes.map(|(_, rxe)| (rxe.peer, RXE_COST + rx.pkes.bytes_of(&rxe.buffered)));
    let reordered = reorder.iter().map(|(peer, bytes)| (peer, REORDER_COST + bytes));
    let responses = tx.txes.iter().filter(|(_, txe)| txe.is_response());
    let mut usage = FxHashMap::<_, usize>::default();
    for (peer, bytes) in rxes
        .chain(reordered)
        .chain(ep.local_reads.queued())
        .chain(responses.map(|(_, txe)| (txe.peer, size_of::<Txe>())))
    {
        *usage.entry(peer).or_default() += bytes;
    }
    usage.into_iter().max_by_key(|&(peer, bytes)| (bytes, peer)).map(|(peer, _)| peer)
}

#[cold]
fn evict(engine: &mut Engine, id: PeerId) {
    let Engine { ep, rx, .. } = engine;
    let error = ep.error(id, Fault::OVERLOADED, None);
    if !matches!(ep.peers[id].state, State::Banned { .. }) {
        ep.completions.report_async_error(error.clone());
    }
    rx.drop_unexpected(&ep.peers, |_, rxe| rxe.peer == id);
    teardown::ban(engine, id, error);
}
