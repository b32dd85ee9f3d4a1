//! The unit of work on which the two sides agree.

use serde::{Deserialize, Serialize};

use super::payload::Check;

/// The most messages in flight.
pub const WINDOW: usize = 64;
/// The most bytes in flight, unless one message is longer.
pub const WINDOW_BYTES: usize = 64 << 20;

/// A pattern of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Test {
    /// A round is one message each way.
    PingPong,
    /// A round is a window of messages from the leader, and an empty answer.
    Stream,
}

/// Rounds that are timed together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub test: Test,
    pub size: usize,
    pub rounds: u64,
    pub check: Check,
}

impl Batch {
    /// How many messages the leader sends in a round.
    pub fn window(&self) -> usize {
        match self.test {
            Test::PingPong => 1,
            Test::Stream => (WINDOW_BYTES / self.size.max(1)).clamp(1, WINDOW),
        }
    }

    /// How many messages there are in both directions, without the empty answers.
    pub fn messages(&self) -> u64 {
        self.rounds * if self.test == Test::PingPong { 2 } else { self.window() as u64 }
    }
}
