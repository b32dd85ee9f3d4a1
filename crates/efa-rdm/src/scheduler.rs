//! Serves the peers that have something to post, round robin.
//!
//! Within a peer's turn, control packets go first, then REQ packets in the caller's order, then
//! granted data. Control packets need no txe, so the caller cannot use up what they need, and a
//! long message delays no short one.

pub(crate) mod control;

use std::time::Duration;

use efa_core::{Error, Fault};
use efa_device::PostError;
use efa_device::internal::Port;

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::hmem::local_read;
use crate::peer::{PeerId, State};
use crate::proto;
use crate::recovery::{msg_id_sync, resync, teardown};
use crate::tx::{Tx, Txe};
use crate::work_request::PostResult;

/// How many packets a peer posts in one turn, so that a stream starves neither other peers nor polling.
const PACKETS_PER_TURN: usize = 64;

/// The scheduler's state. The peers that wait for a turn are in `PeerTable::scheduled`.
#[derive(Debug)]
pub(crate) struct Scheduler {
    /// The earliest time, on the device's clock, at which a scheduled peer can post again.
    pub(crate) deadline: Option<Duration>,
    /// An operation was posted with `FI_MORE`, and the doorbell may not have been rung since.
    pub(crate) doorbell_is_pending: bool,
    /// Some peer has backed off, so a successful CQE may have a back-off to reset.
    pub(crate) has_backed_off: bool,
    /// Draws the first RNR back-off.
    rng: fastrand::Rng,
}

/// How a peer's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// The peer has nothing more to post.
    Done,
    /// The device has no room for this peer's next packet.
    RouteFull,
    /// The device has no room for any peer's packet.
    QueueFull,
    /// The peer can post more from this time on.
    Later(Duration),
}

impl Scheduler {
    pub(crate) fn construct(seed: u32) -> Self {
        Self {
            deadline: None,
            has_backed_off: false,
            doorbell_is_pending: false,
            rng: fastrand::Rng::with_seed(seed.into()),
        }
    }

    fn update_deadline(&mut self, turn: Turn) {
        if let Turn::Later(time) = turn {
            self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
        }
    }
}

/// Gives each scheduled peer one turn, and rings the doorbell.
#[inline(never)]
pub(crate) fn run(engine: &mut Engine, port: &mut Port) {
    engine.scheduler.deadline = None;
    let mut filled_queue = None;
    for _ in 0..engine.ep.peers.scheduled.len() {
        let Some(id) = engine.ep.peers.scheduled.pop_front() else { break };
        match serve(engine, port, id) {
            Turn::Done => engine.ep.peers[id].is_scheduled = false,
            // The peer that filled the send queue goes last, or it would fill it every time.
            Turn::QueueFull if filled_queue.is_none() => filled_queue = Some(id),
            turn => {
                engine.ep.peers.scheduled.push_back(id);
                engine.scheduler.update_deadline(turn);
            }
        }
    }
    engine.ep.peers.scheduled.extend(filled_queue);
    engine.scheduler.doorbell_is_pending = false;
    port.flush();
}

/// Gives a turn at once to a peer that has just been given work.
pub(crate) fn serve_now(engine: &mut Engine, port: &mut Port, id: PeerId) {
    let turn = serve(engine, port, id);
    engine.scheduler.update_deadline(turn);
    let peers = &mut engine.ep.peers;
    if turn == Turn::Done && peers.scheduled.pop_back_if(|last| *last == id).is_some() {
        peers[id].is_scheduled = false;
    }
}

fn serve(engine: &mut Engine, port: &mut Port, id: PeerId) -> Turn {
    if engine.ep.local_reads.is_ready() && local_read::post(engine, port).is_err() {
        return Turn::QueueFull;
    }
    let peer = &mut engine.ep.peers[id];
    if peer.backoff.is_active() && peer.state.final_error().is_none() {
        let Scheduler { has_backed_off, rng, .. } = &mut engine.scheduler;
        *has_backed_off = true;
        if let Some(end) = peer.backoff.end_time(port.now(), &engine.ep.settings, rng) {
            return Turn::Later(end);
        }
    }
    for step in 0.. {
        let peer = &engine.ep.peers[id];
        // A copy has just completed its receive, so the program may never poll again.
        if step >= PACKETS_PER_TURN
            && !matches!(peer.control_queue.front(), Some(control::Control::Eor(_)))
        {
            break;
        }
        let has_more = match &peer.state {
            State::Gone { error, .. } | State::Banned { error, .. } => {
                teardown::serve(engine, port, id, &error.clone()).map(|()| false)
            }
            _ if peer.path.is_none() => match connect(engine, port, id) {
                true => continue,
                false => break,
            },
            State::Unresponsive(_) => match resync::serve(engine, port, id) {
                Ok(false) => {
                    engine.ep.peers[id].backoff.start();
                    break;
                }
                served => served.map(|_| engine.ep.peers[id].state.is_open()),
            },
            State::Unknown | State::Connected => post_next(engine, port, id),
        };
        match has_more {
            Ok(true) => {}
            Ok(false) => return Turn::Done,
            Err(PostError::RouteFull) => return Turn::RouteFull,
            Err(PostError::QueueFull) => return Turn::QueueFull,
            Err(PostError::Failed(Fault::DECLINED)) => engine.ep.path_release(port, id),
            Err(PostError::Failed(fault)) => {
                resync::on_unreachable(engine, id, engine.ep.error(id, fault, None))
            }
        }
    }
    Turn::Later(Duration::ZERO)
}

/// Opens the path to a peer, or marks the peer as gone. Returns `false` if it must be tried again.
#[cold]
fn connect(engine: &mut Engine, port: &mut Port, id: PeerId) -> bool {
    let Engine { ep, tx, .. } = engine;
    match ep.path_alloc(port, id) {
        Ok(()) => {}
        Err(efa_device::Error::Unreachable { why, .. }) => {
            let error = ep.error(id, Fault::NO_QP, Some(why));
            teardown::mark_gone(engine, id, error, false);
        }
        Err(efa_device::Error::Busy) => ep.peers[id].backoff.start(),
        // The cause is local and may pass. Unposted sends have no `msg_id`, so failing them leaves no gap.
        Err(error) => {
            tracing::warn!(peer = %ep.peers[id].addr, "{error}");
            ep.peers[id].backoff.start();
            tx.fail_peer(ep, id, Txe::is_unposted, &Error::from(error));
        }
    }
    let peer = &engine.ep.peers[id];
    peer.path.is_some() || peer.state.final_error().is_some()
}

/// Posts a peer's most urgent packet. Returns `false` if it has none.
fn post_next(engine: &mut Engine, port: &mut Port, id: PeerId) -> PostResult<bool> {
    if let Some(control) = engine.ep.peers[id].control_queue.pop_front() {
        let posted = control::post(engine, port, id, &control);
        return posted
            .map(|()| true)
            .inspect_err(|_| engine.ep.peers[id].control_queue.push_front(control));
    }
    let Engine { ep, tx, .. } = engine;
    let peer = &mut ep.peers[id];
    let Some(&txe) = peer.req_queue.front() else { return post_data(tx, ep, port, id) };
    let sync = &peer.msg_id_sync;
    let new_txe =
        (!sync.is_in_sync()).then(|| tx.txes.get(txe).filter(|txe| txe.is_unposted())).flatten();
    let has_more = match (new_txe, &sync.gap) {
        // A new operation waits while the peer is being asked which `msg_id` it expects.
        (Some(_), _) if sync.queries_left > 0 => {
            return Ok(msg_id_sync::queue_query(peer) || post_data(tx, ep, port, id)?);
        }
        (Some(new_txe), Some(error)) if new_txe.op.is_ordered() => {
            let error = error.clone();
            tx.fail(ep, txe, &error);
            false
        }
        _ => proto::post_next(tx, ep, port, txe)?,
    };
    if !has_more {
        ep.peers[id].req_queue.pop_front_if(|first| *first == txe);
    }
    Ok(true)
}

fn post_data(tx: &mut Tx, ep: &mut BaseEp, port: &mut Port, id: PeerId) -> PostResult<bool> {
    let Some(&txe) = ep.peers[id].data_queue.front() else { return Ok(false) };
    if !proto::post_next(tx, ep, port, txe)? {
        ep.peers[id].data_queue.pop_front_if(|first| *first == txe);
    }
    Ok(true)
}
