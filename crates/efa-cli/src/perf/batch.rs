//! The batches of `efa perf`, and the control messages by which client and server agree on them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::payload::Check;
use crate::control_channel::{self, Protocol};

/// The most messages in flight.
pub const WINDOW: usize = 64;
/// The most bytes in flight, unless one message is longer.
pub const WINDOW_BYTES: usize = 64 << 20;

/// A pattern of traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Test {
    /// A round is one message each way.
    PingPong,
    /// A round is a window of messages from the client, and an empty acknowledgement.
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
    /// How many messages the client sends in a round.
    pub fn window(&self) -> usize {
        match self.test {
            Test::PingPong => 1,
            Test::Stream => (WINDOW_BYTES / self.size.max(1)).clamp(1, WINDOW),
        }
    }

    /// How many messages are sent in both directions, not counting acknowledgements.
    pub fn messages(&self) -> u64 {
        self.rounds * if self.test == Test::PingPong { 2 } else { self.window() as u64 }
    }
}

/// How long to wait for a message that the peer is due to send.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub type ControlChannel = control_channel::ControlChannel<Message>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The first message from each side: its endpoint's address, and the core that it is pinned to.
    Ready { addr: String, core: Option<usize> },
    /// The client asks for a batch.
    #[serde(rename = "Play")]
    Run(Batch),
    /// The server has finished the batch, and all that it received was correct.
    Done,
    /// The client has finished without an error.
    End,
}

impl Protocol for Message {
    const COMMAND: &str = "perf";
    const VERSION: u32 = 1;
}
