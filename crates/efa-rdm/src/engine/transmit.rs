//! Gives each peer its turn to send: control packets, then requests, then granted data.

use std::time::Duration;

use efa_core::{Error, Fault};
use efa_device::PostError;
use efa_device::internal::Port;

use super::Engine;
use crate::cut::Cut;
use crate::peer::{Path, PeerId, State};
use crate::pool::Id;

use crate::txe::{Op, Stage, Txe};

/// How many packets a peer posts in one turn, so that a stream starves neither others nor polling.
const PACKETS_PER_TURN: usize = 64;

/// How a peer's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Done,
    /// It has more, which the device will make room for.
    Blocked,
    /// As `Blocked`, and no other peer would get room either.
    QueueFull,
    /// It has more, from this time on.
    Later(Duration),
}

impl Engine {
    #[inline(always)]
    pub(crate) fn transmit(&mut self, port: &mut Port) {
        if !self.peers.busy.is_empty() || self.may_hold_batch {
            self.serve_all(port);
        }
        self.wake_waiters(port);
    }

    #[inline(never)]
    fn serve_all(&mut self, port: &mut Port) {
        self.due = None;
        let mut queue_full = None;
        for _ in 0..self.peers.busy.len() {
            let Some(id) = self.peers.busy.pop_front() else { break };
            match self.serve(port, id) {
                Turn::Done => self.peers[id].is_busy = false,
                // The one that used up the queue goes last, or it would do so every time.
                Turn::QueueFull if queue_full.is_none() => queue_full = Some(id),
                turn => {
                    self.peers.busy.push_back(id);
                    self.note_due(turn);
                }
            }
        }
        self.peers.busy.extend(queue_full);
        self.may_hold_batch = false;
        port.flush();
    }

    /// Lets a peer that has just been given work start on it, ahead of its turn.
    pub(super) fn serve_now(&mut self, port: &mut Port, id: PeerId) {
        let turn = self.serve(port, id);
        self.note_due(turn);
        if turn == Turn::Done && self.peers.busy.pop_back_if(|last| *last == id).is_some() {
            self.peers[id].is_busy = false;
        }
    }

    fn note_due(&mut self, turn: Turn) {
        if let Turn::Later(time) = turn {
            self.due = Some(self.due.map_or(time, |due| due.min(time)));
        }
    }

    fn serve(&mut self, port: &mut Port, id: PeerId) -> Turn {
        let peer = &mut self.peers[id];
        if peer.backoff.is_active()
            && peer.state.end().is_none()
            && let Some(end) = peer.backoff.end(port.now(), &self.settings, &mut self.rng)
        {
            return Turn::Later(end);
        }
        for _ in 0..PACKETS_PER_TURN {
            let peer = &self.peers[id];
            let posted = match &peer.state {
                State::Gone { error, .. } | State::Banned { error, .. } => {
                    self.wind_up(port, id, &error.clone()).map(|()| false)
                }
                _ if peer.path.is_none() => match self.connect(port, id) {
                    true => continue,
                    false => break,
                },
                State::Unresponsive(_) => match self.post_resync(port, id) {
                    Ok(false) => {
                        self.peers[id].backoff.note_refusal();
                        break;
                    }
                    posted => posted.map(|_| self.peers[id].state.is_open()),
                },
                State::Unknown | State::Connected => self.post_next(port, id),
            };
            match posted {
                Ok(true) => {}
                Ok(false) => return Turn::Done,
                Err(PostError::RouteFull) => return Turn::Blocked,
                Err(PostError::QueueFull) => return Turn::QueueFull,
                Err(PostError::Failed(Fault::DECLINED)) => self.path_release(port, id),
                Err(PostError::Failed(fault)) => self.give_up(id, self.peer_error(id, fault, None)),
            }
        }
        Turn::Later(Duration::ZERO)
    }

    /// Makes the path to a peer, or fails the peer. `false` if it must be tried again.
    #[cold]
    fn connect(&mut self, port: &mut Port, id: PeerId) -> bool {
        match self.path_alloc(port, id) {
            Ok(()) => {}
            Err(efa_device::Error::Unreachable { why, .. }) => {
                self.mark_gone(id, self.peer_error(id, Fault::NO_QP, Some(why)), false);
            }
            Err(efa_device::Error::Busy) => self.peers[id].backoff.note_refusal(),
            // The trouble is ours and may pass. No send has begun, so failing them leaves no gap.
            Err(error) => {
                tracing::warn!(peer = %self.peers[id].addr, "{error}");
                self.peers[id].backoff.note_refusal();
                self.fail_txes(id, Txe::is_untouched, &Error::from(error));
            }
        }
        self.peers[id].path.is_some() || self.peers[id].state.end().is_some()
    }

    pub(super) fn path_alloc(
        &mut self,
        port: &mut Port,
        id: PeerId,
    ) -> Result<(), efa_device::Error> {
        let peer = &mut self.peers[id];
        let route = port.route_alloc(&peer.addr)?;
        let (caps, adapter) = (*port.caps(&route), port.adapter_route(&route, &peer.addr));
        let mut path = Path::new(route, caps);
        path.adapter = adapter.map(|(route, caps)| Box::new(Path::new(route, caps)));
        self.must_probe |= path.is_probed();
        peer.path = Some(path);
        peer.choose_sender(self.addr);
        Ok(())
    }

    pub(super) fn path_release(&mut self, port: &mut Port, id: PeerId) {
        if let Some(Path { route, adapter, .. }) = self.peers[id].path.take() {
            port.route_release(route);
            adapter.into_iter().for_each(|path| port.route_release(path.route));
        }
    }

    /// Posts the peer's most urgent packet. `false` if it has none.
    fn post_next(&mut self, port: &mut Port, id: PeerId) -> Result<bool, PostError> {
        let peer = &mut self.peers[id];
        if let Some(control) = peer.control.pop_front() {
            if let Err(refusal) = self.post_control(port, id, &control) {
                self.peers[id].control.push_front(control);
                return Err(refusal);
            }
        } else if let Some(&txe) = peer.sends.front() {
            if !peer.numbering.is_agreed() && self.txes.get(txe).is_some_and(Txe::is_untouched) {
                return self.post_without_msg_id(port, id, txe);
            }
            if !self.post_segment(port, txe)? {
                self.peers[id].sends.pop_front_if(|first| *first == txe);
            }
        } else {
            return self.post_stream(port, id);
        }
        Ok(true)
    }

    fn post_stream(&mut self, port: &mut Port, id: PeerId) -> Result<bool, PostError> {
        let Some(&txe) = self.peers[id].streams.front() else { return Ok(false) };
        if !self.post_segment(port, txe)? {
            self.peers[id].streams.pop_front_if(|first| *first == txe);
        }
        Ok(true)
    }

    /// The next operation waits while the peer is being asked which id it expects, and one that needs
    /// an id fails if the peer waits for an earlier one.
    #[cold]
    fn post_without_msg_id(
        &mut self,
        port: &mut Port,
        id: PeerId,
        txe: Id<Txe>,
    ) -> Result<bool, PostError> {
        let numbering = &self.peers[id].numbering;
        let Some(error) = numbering.gap.clone().filter(|_| numbering.queries_left == 0) else {
            return Ok(self.query(id) || self.post_stream(port, id)?);
        };
        if self.txes.get(txe).is_some_and(|txe| txe.op.is_ordered()) {
            self.fail_txe(txe, &error);
        } else if self.post_segment(port, txe)? {
            return Ok(true);
        }
        self.peers[id].sends.pop_front_if(|first| *first == txe);
        Ok(true)
    }

    /// Posts an operation's next packet or request. Returns whether it has another ready.
    fn post_segment(&mut self, port: &mut Port, id: Id<Txe>) -> Result<bool, PostError> {
        let Some(txe) = self.txes.get_mut(id).filter(|txe| txe.error.is_none()) else {
            return Ok(false);
        };
        let (peer_id, (peer, av)) = (txe.peer, self.peers.with_av(txe.peer));
        let Some(path) = &peer.path else { return Ok(false) };
        let (requests, settings, domain) = (&mut self.requests, &self.settings, av.domain());
        let is_throttled = peer.throttles();
        let mut cut =
            Cut { port, path: path.for_rdma(), id, txe, requests, settings, domain, is_throttled };
        if cut.txe.stage == Stage::New && cut.suits_adapter(self.features) {
            if peer.rdma.is_agreed {
                cut.choose_rdma(&peer.rdma);
            } else if !cut.txe.is_inject {
                peer.undecided.push(id);
                self.ask_for_handshake(peer_id);
                return Ok(false);
            }
        }
        if cut.txe.stage != Stage::Rdma {
            cut.path = path;
            cut.txe.awaits_answer |= cut.txe.stage == Stage::New
                && matches!(cut.txe.op, Op::Write(_))
                && path.confirms_writes(&peer.rdma)
                && cut.txe.report.is_observed(&self.completions);
        }
        let (is_first, is_rdma) = (cut.txe.is_untouched(), cut.txe.stage == Stage::Rdma);
        let is_allowed = match cut.post(&mut peer.next_send_id) {
            Err(PostError::Failed(Fault::COPY_FAILED)) => {
                self.fail_uncopied(id);
                return Ok(false);
            }
            posted => posted?,
        };
        if is_first {
            let (how, len) = txe.volume(is_rdma);
            self.traffic.sent.note(how, len);
        }
        let has_more = matches!(txe.stage, Stage::Partial | Stage::Granted { .. } | Stage::Rdma);
        if is_allowed {
            self.settle_txe(id);
        } else {
            self.abandon_txe(id, self.refusal(peer_id, Fault::BAD_REMOTE_KEY));
        }
        Ok(has_more && is_allowed)
    }
}
