//! Gives each peer its turn to send: control packets, then requests, then granted data.

use std::time::Duration;

use efa_core::{Error, Fault};
use efa_device::{Port, Refusal};

use super::Engine;
use crate::cut::Cut;
use crate::peer::{Control, Path, PeerId};
use crate::pool::Id;
use crate::request::Owner;
use crate::txe::{Op, Stage, Txe};
use crate::wire::{Features, Sender};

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
        self.tend_sleepers(port);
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
        if peer.failure.is_none()
            && peer.backoff.is_active()
            && let Some(end) = peer.backoff.end(port.now(), &self.settings, &mut self.rng)
        {
            return Turn::Later(end);
        }
        if peer.failure.is_none() && peer.path.is_none() && !self.connect(port, id) {
            return Turn::Later(Duration::ZERO);
        }
        for _ in 0..PACKETS_PER_TURN {
            let is_failed = self.peers[id].failure.is_some();
            let posted = if is_failed {
                self.wind_up(port, id).map(|()| false)
            } else {
                self.post_next(port, id)
            };
            match posted {
                Ok(true) => {}
                Ok(false) => return Turn::Done,
                Err(Refusal::RouteFull) => return Turn::Blocked,
                Err(Refusal::QueueFull) => return Turn::QueueFull,
                Err(Refusal::Failed(fault)) => {
                    self.fail_sends(id, self.peer_error(id, fault, None))
                }
            }
        }
        Turn::Later(Duration::ZERO)
    }

    /// Makes the path to a peer, or fails the peer. `false` if it must be tried again.
    #[cold]
    fn connect(&mut self, port: &mut Port, id: PeerId) -> bool {
        match self.make_path(port, id) {
            Ok(()) => {}
            Err(efa_device::Error::Unreachable { why, .. }) => {
                self.fail_sends(id, self.peer_error(id, Fault::NO_QP, Some(why)));
            }
            Err(efa_device::Error::Busy) => self.peers[id].backoff.note_refusal(),
            // The trouble is ours and may pass. No send has begun, so failing them leaves no gap.
            Err(error) => {
                tracing::warn!(peer = %self.peers[id].addr, "{error}");
                self.peers[id].backoff.note_refusal();
                self.fail_queued_sends(id, &Error::from(error));
            }
        }
        self.peers[id].path.is_some() || self.peers[id].failure.is_some()
    }

    pub(super) fn make_path(
        &mut self,
        port: &mut Port,
        id: PeerId,
    ) -> Result<(), efa_device::Error> {
        let peer = &mut self.peers[id];
        let route = port.route_alloc(&peer.addr)?;
        let path =
            peer.path.insert(Path { caps: *port.caps(&route), route, sender: Sender::default() });
        path.choose_sender(self.addr, peer.features);
        self.must_probe |= path.is_probed();
        Ok(())
    }

    /// Posts the peer's most urgent packet. `false` if it has none.
    fn post_next(&mut self, port: &mut Port, id: PeerId) -> Result<bool, Refusal> {
        let peer = &mut self.peers[id];
        if let Some(control) = peer.control.pop_front() {
            if let Err(refusal) = self.post_control(port, id, &control) {
                self.peers[id].control.push_front(control);
                return Err(refusal);
            }
        } else if let Some(&txe) = peer.sends.front() {
            if !self.post_segment(port, txe)? {
                self.peers[id].sends.pop_front_if(|first| *first == txe);
            }
        } else if let Some(&txe) = peer.streams.front() {
            if !self.post_segment(port, txe)? {
                self.peers[id].streams.pop_front_if(|first| *first == txe);
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Posts an operation's next packet or request. Returns whether it has another ready.
    fn post_segment(&mut self, port: &mut Port, id: Id<Txe>) -> Result<bool, Refusal> {
        let Some(txe) = self.txes.get_mut(id).filter(|txe| txe.error.is_none()) else {
            return Ok(false);
        };
        let (peer_id, (peer, av)) = (txe.peer, self.peers.with_av(txe.peer));
        let Some(path) = &peer.path else { return Ok(false) };
        let (requests, settings, domain) = (&mut self.requests, &self.settings, av.domain());
        let is_throttled = peer.throttles();
        let mut cut = Cut { port, path, id, txe, requests, settings, domain, is_throttled };
        if cut.txe.stage == Stage::New && cut.suits_adapter(self.features) {
            if peer.rdma.is_agreed {
                cut.choose_rdma(&peer.rdma);
            } else if !cut.txe.is_inject {
                peer.undecided.push(id);
                self.ask_for_handshake(peer_id);
                return Ok(false);
            }
        }
        let (is_first, is_rdma) = (cut.txe.is_untouched(), cut.txe.stage == Stage::Rdma);
        let is_allowed = match cut.post(&mut peer.next_send_id) {
            Err(Refusal::Failed(Fault::COPY_FAILED)) => {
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

    /// Stops sending the caller's data, ahead of closing. An atomic that does not fetch still goes,
    /// since it may be an inject, which the caller takes for done.
    pub(crate) fn stop_sending(&mut self) {
        for peer in self.peers.iter_mut() {
            peer.sends.retain(|&id| {
                matches!(
                    self.txes.get_mut(id),
                    Some(Txe { op: Op::Atomic { fetches: false, .. }, .. })
                )
            });
            peer.streams.clear();
        }
    }

    /// Whether closing now would lose an injected message, or leave a peer waiting for an answer.
    pub(crate) fn owes_packets(&self) -> bool {
        let is_send = |owner: &Owner| matches!(owner, Owner::Whole(..) | Owner::Txe(_));
        self.requests.iter().any(|(_, request)| is_send(&request.owner))
            || self.peers.busy.iter().any(|&id| !self.peers[id].sends.is_empty())
            || self.unanswered().next().is_some()
    }

    /// Whether such a peer may have the C provider, which would wait for ever.
    pub(crate) fn owes_foreign_answer(&self) -> bool {
        self.unanswered().any(|id| !self.peers[id].takes(Features::FAREWELL))
    }

    /// The peers that wait for an answer.
    fn unanswered(&self) -> impl Iterator<Item = PeerId> {
        let is_owed = |control: &Control| {
            matches!(
                control,
                Control::Receipt(_) | Control::Eor(_) | Control::AtomRsp(..) | Control::Error(_)
            )
        };
        let posted = self.requests.iter().filter(|(_, it)| matches!(it.owner, Owner::Answer));
        let busy = self.peers.busy.iter().copied();
        let queued = busy.filter(move |&id| self.peers[id].control.iter().any(is_owed));
        posted.map(|(_, request)| request.peer).chain(queued)
    }
}
