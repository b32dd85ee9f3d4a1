//! Gives each peer its turn to send: control packets, then requests, then granted data.

use std::time::Duration;

use efa_core::{Error, Fault};
use efa_device::{Outgoing, Port, Refusal};

use super::Engine;
use crate::lane::{Lane, Piece};
use crate::peer::{Control, Path, PeerId};
use crate::pool::Id;
use crate::request::{Owner, Request};
use crate::rxe::Rxe;
use crate::wire::{Body, Cts, Handshake, Sender};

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
        if !self.peers.busy.is_empty() {
            self.serve_all(port);
        }
        port.flush();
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
            if self.peers[id].failure.is_some() {
                self.abandon_queued(port, id);
                return Turn::Done;
            }
            match self.post_next(port, id) {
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
        let peer = &mut self.peers[id];
        match port.route_alloc(&peer.addr) {
            Ok(route) => {
                let mut path = Path { caps: *port.caps(&route), route, sender: Sender::default() };
                path.choose_sender(self.addr, peer.features);
                peer.path = Some(path);
            }
            Err(efa_device::Error::Unreachable { why, .. }) => {
                self.fail_sends(id, self.peer_error(id, Fault::NO_QP, Some(why)));
            }
            Err(efa_device::Error::Busy) => peer.backoff.note_refusal(),
            // The trouble is ours and may pass. No send has begun, so failing them leaves no gap.
            Err(error) => {
                tracing::warn!(peer = %peer.addr, "{error}");
                peer.backoff.note_refusal();
                self.fail_queued_sends(id, &Error::from(error));
            }
        }
        self.peers[id].path.is_some() || self.peers[id].failure.is_some()
    }

    /// Posts the peer's most urgent packet. `false` if it has none.
    fn post_next(&mut self, port: &mut Port, id: PeerId) -> Result<bool, Refusal> {
        let peer = &self.peers[id];
        if let Some(&control) = peer.control.front() {
            self.post_control(port, id, control)?;
            self.peers[id].control.pop_front();
        } else if let Some(&txe) = peer.sends.front() {
            if !self.post_segment(port, txe)? {
                self.peers[id].sends.pop_front();
            }
        } else if let Some(&txe) = peer.streams.front() {
            if !self.post_segment(port, txe)? {
                self.peers[id].streams.pop_front();
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn post_control(
        &mut self,
        port: &mut Port,
        id: PeerId,
        control: Control,
    ) -> Result<(), Refusal> {
        match control {
            Control::Handshake => {
                let handshake = Handshake {
                    features: self.features(),
                    device_version: Some(self.av().domain().device().attr().caps.version),
                    ..Handshake::default()
                };
                self.post_header(port, id, Body::Handshake(handshake), Owner::Handshake)
            }
            Control::Receipt(receipt) => {
                self.post_header(port, id, Body::Receipt(receipt), Owner::Answer)
            }
            Control::Cts(rxe) => self.post_cts(port, id, rxe),
            Control::Read(rxe) => self.post_reads(port, id, rxe),
            Control::Eor(ids) => self.post_header(port, id, Body::Eor(ids), Owner::Answer),
            Control::ReadNack(ids) => self.post_header(
                port,
                id,
                Body::ReadNack(ids),
                Owner::Rxe(Id::from_wire(ids.recv_id)),
            ),
            Control::Resend(request) => self.post_again(port, id, request),
        }
    }

    fn post_header(
        &mut self,
        port: &mut Port,
        id: PeerId,
        body: Body,
        owner: Owner,
    ) -> Result<(), Refusal> {
        let Some(path) = &self.peers[id].path else { return Ok(()) };
        Lane::any(port, id, path).post(body, Piece::EMPTY, owner, &mut self.requests)
    }

    fn post_cts(&mut self, port: &mut Port, id: PeerId, recv_id: Id<Rxe>) -> Result<(), Refusal> {
        let (Some(path), Some(rxe)) = (&self.peers[id].path, self.rxes.get_mut(recv_id)) else {
            return Ok(());
        };
        // A device that refuses what the receiver has no room for needs no window.
        let packets =
            if path.caps.finished_once_posted { usize::MAX } else { self.settings.rx_window_size };
        let grant = packets.saturating_mul(path.caps.packet_size).min(rxe.len - rxe.granted);
        let cts = Cts {
            send_id: rxe.send_id,
            recv_id: recv_id.to_wire(),
            recv_length: grant as u64,
            for_read: false,
        };
        Lane::any(port, id, path).post(
            cts,
            Piece::EMPTY,
            Owner::Rxe(recv_id),
            &mut self.requests,
        )?;
        (rxe.granted, rxe.is_asking) = (rxe.granted + grant, false);
        Ok(())
    }

    fn post_again(
        &mut self,
        port: &mut Port,
        id: PeerId,
        token: Id<Request>,
    ) -> Result<(), Refusal> {
        let (Some(path), Some(request)) = (&self.peers[id].path, self.requests.get_mut(token))
        else {
            return Ok(());
        };
        let Some((_, bytes)) = self.pkes.front(&request.refused) else { return Ok(()) };
        let token = token.to_wire().into();
        let packet = Outgoing { len: bytes.len(), header_len: 0, tail: request.tail, token };
        port.send(&path.route, packet, |mut packet| packet.put_all(bytes))?;
        self.pkes.release(std::mem::take(&mut request.refused), |_, _| {});
        Ok(())
    }

    /// Stops sending the caller's data, ahead of closing.
    pub(crate) fn stop_sending(&mut self) {
        for peer in self.peers.iter_mut() {
            peer.sends.clear();
            peer.streams.clear();
        }
    }

    /// Whether closing now would lose an injected message, or leave a peer waiting for an answer.
    pub(crate) fn owes_packets(&self) -> bool {
        let is_owed = |control: &Control| matches!(control, Control::Receipt(_) | Control::Eor(_));
        self.requests.iter().any(|(_, request)| {
            matches!(request.owner, Owner::Eager(_) | Owner::Txe(_) | Owner::Answer)
        }) || self.peers.busy.iter().any(|&id| self.peers[id].control.iter().any(is_owed))
    }
}
