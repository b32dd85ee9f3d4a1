//! The periodic work of an endpoint: probes silent peers that an operation waits for, and removes
//! the state of peers that have exited.
//!
//! An adapter reports a dead peer only by failing a packet. It acknowledges packets whether or not
//! their process polls, so a peer that is merely busy passes every probe.

use std::collections::BTreeSet;
use std::time::Duration;

use efa_device::internal::Port;
use rustc_hash::FxHashSet;

use crate::engine::Engine;
use crate::peer::{Liveness, Path, Peer, PeerId, ResyncStep, State};
use crate::proto::backlog;
use crate::recovery::{msg_id_sync, resync, teardown};
use crate::scheduler::control::Control;
use crate::wire::Features;

/// Decides when the next periodic check is due.
#[derive(Debug, Default)]
pub(crate) struct Monitor {
    /// There may be periodic work, so each progress call must [`run`] the monitor. While this is
    /// `false`, a poll does not read the clock.
    pub(crate) is_armed: bool,
    /// Some peer is on a device that does not report when a peer exits.
    must_probe: bool,
    next_check: Option<Duration>,
    /// The peers that are checked although no operation may wait for them.
    watched: BTreeSet<PeerId>,
}

impl Monitor {
    /// Takes note of a new path, whose peer may have to be probed.
    pub(crate) fn add_path(&mut self, path: &Path) {
        self.must_probe |= path.needs_probes();
        self.is_armed = true;
    }

    /// Takes note of a new txe, which may come to wait for its peer.
    #[inline]
    pub(crate) fn add_operation(&mut self) {
        self.is_armed |= self.must_probe;
    }

    /// Has a peer checked for as long as it [is recovering](is_recovering).
    pub(super) fn watch(&mut self, id: PeerId) {
        self.watched.insert(id);
        self.is_armed = true;
    }
}

/// Whether there is work to do once in each probe interval.
fn has_periodic_work(Engine { ep, tx, rx, reorder, backlog, .. }: &Engine) -> bool {
    (ep.monitor.must_probe && tx.txes.len() + rx.rxes.len() + reorder.len() > 0)
        || !ep.monitor.watched.is_empty()
        || backlog.needs_trim()
}

/// Returns when the monitor must next run, if it has periodic work.
pub(crate) fn deadline(engine: &Engine) -> Option<Duration> {
    let monitor = &engine.ep.monitor;
    (monitor.is_armed && has_periodic_work(engine)).then(|| monitor.next_check.unwrap_or_default())
}

/// Does the periodic work that is due, or disarms the monitor if there is none.
#[inline(never)]
pub(crate) fn run(engine: &mut Engine, port: &Port) {
    if engine.ep.peers.is_sweep_due() {
        sweep(engine);
    }
    backlog::end_throttling(engine);
    if !has_periodic_work(engine) {
        let monitor = &mut engine.ep.monitor;
        (monitor.next_check, monitor.is_armed) = (None, !engine.backlog.throttled.is_empty());
        return;
    }
    let now = port.now();
    if engine.ep.monitor.next_check.take_if(|time| *time <= now).is_some() {
        probe_silent_peers(engine);
        backlog::trim(engine);
    }
    engine
        .ep
        .monitor
        .next_check
        .get_or_insert(now.saturating_add(engine.ep.settings.probe_interval));
}

#[cold]
fn probe_silent_peers(engine: &mut Engine) {
    let Engine { ep, tx, rx, reorder, .. } = engine;
    let mut awaited = std::mem::take(&mut ep.monitor.watched);
    awaited.retain(|&id| is_recovering(&ep.peers[id]));
    awaited.extend(tx.txes.iter().filter(|(_, txe)| txe.needs_peer()).map(|(_, txe)| txe.peer));
    awaited.extend(rx.rxes.iter().filter(|(_, rxe)| rxe.awaits_peer()).map(|(_, rxe)| rxe.peer));
    awaited.extend(reorder.senders());
    for id in awaited {
        msg_id_sync::skip_ids_taken_before_restart(engine, id);
        match &mut engine.ep.peers[id].liveness {
            heard @ Liveness::Heard => *heard = Liveness::Silent,
            _ => probe(engine, id),
        }
        if is_recovering(&engine.ep.peers[id]) {
            engine.ep.monitor.watched.insert(id);
        }
    }
}

/// Whether a peer is in a state that only a probe or a timeout can end.
pub(super) fn is_recovering(peer: &Peer) -> bool {
    match &peer.state {
        // The peer must hear that its epoch is lost before it begins new operations.
        State::Unresponsive(_)
            if peer.epochs.has_lost_theirs && peer.may_have(Features::RESYNC) =>
        {
            true
        }
        State::Unresponsive(resync) => resync.step == ResyncStep::Delivered,
        State::Gone { is_drained, .. } => !is_drained,
        _ => false,
    }
}

/// Acts on a peer that has been silent for a probe interval.
fn probe(engine: &mut Engine, id: PeerId) {
    let peers = &mut engine.ep.peers;
    let peer = &mut peers[id];
    match &peer.state {
        State::Gone { error, .. } => {
            let error = error.clone();
            teardown::mark_gone(engine, id, error, true);
        }
        State::Banned { .. } => teardown::repeat_ban(peers, id),
        State::Unresponsive(resync) if resync.step == ResyncStep::Delivered => {
            resync::on_ack_timeout(engine, id)
        }
        State::Unresponsive(_) => resync::retry(peers, id),
        State::Unknown | State::Connected => {
            if peer.path.as_ref().is_some_and(Path::needs_probes)
                && peer.liveness != Liveness::Probed
            {
                peer.liveness = Liveness::Probed;
                peers.queue_control(id, Control::Probe);
            }
        }
    }
}

/// Removes the peers that have exited and that nothing refers to. The other unreferenced peers are
/// probed, for the next sweep. An unresponsive peer stays, since it may come back.
#[cold]
fn sweep(engine: &mut Engine) {
    let Engine { ep, tx, rx, reorder, backlog, .. } = engine;
    let mut used: FxHashSet<_> =
        backlog.throttled.iter().copied().chain(reorder.senders()).collect();
    used.extend(tx.txes.iter().map(|(_, txe)| txe.peer));
    used.extend(tx.wrs.iter().map(|(_, wr)| wr.peer));
    used.extend(rx.rxes.iter().map(|(_, rxe)| rxe.peer));
    used.extend(rx.recvs.iter_posted().filter_map(|(_, pattern, ..)| pattern.source.map(PeerId)));
    for id in ep.peers.start_sweep().into_iter().filter(|id| !used.contains(id)) {
        if let Peer { state: State::Gone { .. }, path: None, .. } = engine.ep.peers[id] {
            engine.ep.monitor.watched.remove(&id);
            engine.rx.unmap_peer(id);
            engine.ep.peers.remove(id);
        } else {
            probe(engine, id);
        }
    }
}
