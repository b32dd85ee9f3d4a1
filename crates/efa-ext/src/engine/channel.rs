//! A connection's records, on whichever of its *routes* works. A route is a control endpoint at each end.
//!
//! The channel uses one route at a time. It moves to the next when a frame fails or the peer falls
//! silent, and to the one on which the peer was last heard. A new route starts at the first byte that
//! is not acknowledged.

use efa_rdm::internal::RailEp;

use super::control_ep::{ControlEp, MAX_FRAME};
use super::record::{self, Frame, FrameKind, Record};
use super::stream::Stream;
use crate::{Error, Fault, FiAddr, RailAddr};

/// The most frames in flight on a route, and the most bytes that are sent but not acknowledged.
const MAX_FRAMES: usize = 64;
const WINDOW: u64 = 256 << 10;
/// After how many ticks without an answer the next route is tried.
const PATIENCE: u32 = 3;
/// Room for the headers of a frame and of its packet.
const HEADERS: usize = 160;

#[derive(Debug)]
struct Route {
    ep: usize,
    to: FiAddr,
    /// The end of what was sent on this route.
    sent: u64,
    in_flight: usize,
    /// A frame has failed since the last tick.
    has_failed: bool,
    /// The failure shows that the peer's endpoint no longer exists.
    exit: Option<Error>,
}

#[derive(Debug, Default)]
pub(super) struct Channel {
    pub(super) stream: Stream,
    /// This engine's number for the connection, and the peer's or 0.
    pub(super) ours: u64,
    pub(super) theirs: u64,
    /// Something must be sent, even if it has no data.
    pub(super) needs_frame: bool,
    /// For how many ticks the peer has been silent.
    pub(super) silence: u32,
    /// For how many ticks nothing more has been acknowledged, of data that waits for that.
    stall: u32,
    routes: Vec<Route>,
    current: usize,
}

impl Channel {
    pub(super) fn new(ours: u64) -> Self {
        Self { ours, needs_frame: true, ..Self::default() }
    }

    /// Pairs the control endpoints of both sides, in the same order as the peer does.
    pub(super) fn add_routes(&mut self, eps: &mut [ControlEp], to: &RailAddr) -> Result<(), Error> {
        for index in 0..eps.len().max(to.0.len()) {
            let ep = index % eps.len();
            let to = eps[ep].rail.insert(to.0[index % to.0.len()])?;
            self.routes.push(Route {
                ep,
                to,
                sent: 0,
                in_flight: 0,
                has_failed: false,
                exit: None,
            });
        }
        Ok(())
    }

    /// Gives up the frames that are in flight.
    pub(super) fn remove_routes(&mut self, eps: &mut [ControlEp], why: &Error) {
        for Route { ep, to, in_flight, .. } in self.routes.drain(..) {
            if in_flight > 0 {
                eps[ep].rail.ep.abort(to, why.clone());
            }
            eps[ep].rail.remove(to);
        }
    }

    pub(super) fn push(&mut self, record: &Record) {
        self.stream.push(record, &[]);
    }

    pub(super) fn has_frames_in_flight(&self) -> bool {
        self.routes.iter().any(|route| route.in_flight > 0)
    }

    /// Returns the proof that the peer has exited, if every route has one.
    pub(super) fn exit(&self) -> Option<&Error> {
        self.routes.iter().try_fold(None, |_, route| route.exit.as_ref().map(Some))?
    }

    pub(super) fn on_frame(&mut self, frame: &Frame) {
        (self.theirs, self.silence) = (frame.from, 0);
        if self.stream.on_ack(frame.ack) {
            self.stall = 0;
        }
        if let Some(route) = self.routes.get_mut(usize::from(frame.route)) {
            (route.exit, self.current) = (None, frame.route.into());
        }
    }

    pub(super) fn on_sent(&mut self, index: usize, result: Result<(), Error>) {
        let Some(route) = self.routes.get_mut(index) else { return };
        route.in_flight -= 1;
        if let Err(error) = result {
            let is_exit = |fault| [Fault::NO_QP, Fault::RESET].contains(&fault);
            route.exit =
                Some(error).filter(|it| matches!(it, Error::Peer(it) if is_exit(it.fault)));
            (route.sent, route.has_failed, self.needs_frame) = (0, true, true);
        }
    }

    pub(super) fn on_tick(&mut self) {
        let is_waiting = self.stream.acked < self.stream.end();
        (self.silence, self.stall) =
            (self.silence + 1, if is_waiting { self.stall + 1 } else { 0 });
        self.routes.iter_mut().for_each(|route| route.has_failed = false);
        if self.silence.max(self.stall) >= PATIENCE {
            self.current = (self.current + 1) % self.routes.len();
            // Frames that were delivered may still have been lost, as in a resync.
            let route = &mut self.routes[self.current];
            route.sent *= u64::from(route.in_flight > 0);
        }
        self.needs_frame |= self.routes[self.current].in_flight == 0;
    }

    /// Sends what is due. `header` has the fields that the channel does not know.
    pub(super) fn transmit(&mut self, eps: &mut [ControlEp], addr: &RailAddr, header: Header) {
        let count = self.routes.len();
        let order = (self.current..count).chain(0..self.current);
        while let Some(index) = order.clone().find(|&index| !self.routes[index].has_failed) {
            let (route, acked) = (&self.routes[index], self.stream.acked);
            let caps = &eps[route.ep].rail.ep.av().domain().device().attr().caps;
            let (offset, room) = (route.sent.max(acked), caps.packet_size.min(MAX_FRAME) - HEADERS);
            let end = if self.theirs == 0 { 0 } else { self.stream.end().min(acked + WINDOW) };
            let len = room.min(end.saturating_sub(offset) as usize);
            self.current = index;
            if route.in_flight >= MAX_FRAMES || (len == 0 && !self.needs_frame) {
                return;
            }
            let kind = if self.theirs == 0 { FrameKind::Hello } else { FrameKind::Data { offset } };
            let mut frame = self.frame(index, kind, header);
            match kind {
                FrameKind::Hello => frame.extend(addr.to_bytes()),
                _ => self.stream.copy(offset, len, &mut frame),
            }
            (self.routes[index].sent, self.needs_frame) = (offset + len as u64, false);
            self.send(eps, index, frame);
        }
    }

    /// Tells the peer on every route that the connection has ended.
    pub(super) fn send_close(&mut self, eps: &mut [ControlEp], is_drained: bool) {
        for index in 0..self.routes.len() {
            if self.routes[index].exit.is_none() {
                self.send(
                    eps,
                    index,
                    self.frame(index, FrameKind::Close { is_drained }, (None, 0)),
                );
            }
        }
    }

    fn frame(&self, route: usize, kind: FrameKind, (slot, taken): Header) -> Vec<u8> {
        let (from, to, route, ack) = (self.ours, self.theirs, route as u8, self.stream.received);
        record::encode(&Frame { from, to, route, slot, ack, taken, kind }, Vec::with_capacity(128))
    }

    fn send(&mut self, eps: &mut [ControlEp], index: usize, frame: Vec<u8>) {
        let route = &mut self.routes[index];
        route.in_flight += 1;
        if let Err(error) = eps[route.ep].send(route.to, frame, (self.ours, index)) {
            self.on_sent(index, Err(error));
        }
    }
}

/// A frame's `slot` and `taken`.
pub(super) type Header = (Option<u16>, u64);
