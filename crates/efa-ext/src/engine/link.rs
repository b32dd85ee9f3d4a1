//! A local rail and a rail of a peer: whether they work, how fast they are, and their load.

use std::time::Duration;

use super::rail::Rail;
use crate::{Endpoint, Error, FiAddr, PeerState};

/// The most that a link has in flight of each class: enough for 400 Gb/s, and little to wait behind.
const MAX_BYTES: usize = 4 << 20;
const MAX_PIECES: usize = 512;
/// After this many idle ticks a link's speed is unknown again, so that one which was slow gets work.
const MEMORY: u32 = 10;

/// Short shares have a window and a queue of their own, so that they do not wait for long ones.
#[derive(Clone, Copy, Debug)]
pub(super) enum Class {
    Short,
    Long,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) rail: usize,
    pub(super) to: FiAddr,
    is_up: bool,
    /// Why it went down, until it is up again.
    pub(super) failure: Option<Error>,
    /// The bytes and the pieces in flight, by class.
    load: [(usize, usize); 2],
    /// When a batch last completed, or was posted on the idle link.
    progressed_at: Duration,
    /// The bytes that have completed and the seconds that they took, both decaying.
    history: (f64, f64),
    idle_ticks: u32,
}

impl Link {
    pub(super) fn new(rail: usize, to: FiAddr) -> Self {
        let (is_up, failure, load, progressed_at, history, idle_ticks) = Default::default();
        Self { rail, to, is_up, failure, load, progressed_at, history, idle_ticks }
    }

    /// A link is used only after a handshake, so one that is dead from the start delays nothing.
    pub(super) fn is_up(&mut self, rail: &Rail) -> bool {
        if !self.is_up && !self.is_busy() {
            match rail.ep.peer_info(self.to).map(|info| info.state) {
                Ok(PeerState::Ready) => self.is_up = true,
                Ok(PeerState::Failed(error)) | Err(error) => self.mark_down(&error),
                Ok(_) => {}
            }
            if self.is_up && self.failure.take().is_some() {
                tracing::info!("rail {} reaches its peer again", self.rail);
            }
        }
        self.is_up
    }

    /// Returns what [`is_up`](Self::is_up) last did.
    pub(super) fn is_usable(&self) -> bool {
        self.is_up
    }

    pub(super) fn mark_down(&mut self, why: &Error) {
        if self.failure.is_none() {
            tracing::warn!("rail {} is left out until it reaches its peer again: {why}", self.rail);
        }
        (self.is_up, self.failure, self.history) = (false, Some(why.clone()), (0.0, 0.0));
    }

    pub(super) fn on_tick(&mut self, rail: &mut Rail) {
        self.idle_ticks = if self.is_busy() { 0 } else { self.idle_ticks.saturating_add(1) };
        if self.idle_ticks == MEMORY {
            self.history = (0.0, 0.0);
        }
        if !self.is_up(rail) {
            _ = rail.ep.handshake(self.to);
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.load.iter().any(|(_, pieces)| *pieces > 0)
    }

    pub(super) fn has_room(&self, class: Class) -> bool {
        let (bytes, pieces) = self.load[class as usize];
        bytes < MAX_BYTES && pieces < MAX_PIECES
    }

    /// Returns the bytes per second, or 0 if that is not known.
    pub(super) fn speed(&self) -> f64 {
        if self.history.1 > 0.0 { self.history.0 / self.history.1 } else { 0.0 }
    }

    /// Returns in how many seconds `bytes` more would have completed. A link of unknown speed counts as
    /// the `fastest`, and one that has stopped as ever slower.
    pub(super) fn finish_time(&self, bytes: usize, fastest: f64, now: Duration) -> f64 {
        let speed = [self.speed(), fastest].into_iter().find(|&it| it > 0.0).unwrap_or(1e9);
        let waited =
            if self.is_busy() { now.saturating_sub(self.progressed_at) } else { Duration::ZERO };
        ((self.load[0].0 + self.load[1].0 + bytes) as f64 / speed).max(waited.as_secs_f64())
    }

    pub(super) fn on_post(&mut self, class: Class, (bytes, pieces): (usize, usize), now: Duration) {
        if !self.is_busy() {
            self.progressed_at = now;
        }
        let load = &mut self.load[class as usize];
        (*load, self.idle_ticks) = ((load.0 + bytes, load.1 + pieces), 0);
    }

    pub(super) fn on_completion(&mut self, class: Class, done: (usize, usize), now: Duration) {
        const DECAY: f64 = 0.95;
        let load = &mut self.load[class as usize];
        *load = (load.0 - done.0, load.1 - done.1);
        let took = now.saturating_sub(std::mem::replace(&mut self.progressed_at, now));
        self.history.0 = self.history.0 * DECAY + done.0 as f64;
        self.history.1 = self.history.1 * DECAY + took.as_secs_f64();
    }
}
