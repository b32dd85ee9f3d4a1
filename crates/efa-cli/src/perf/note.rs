//! What leader and follower tell each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use crate::link::{self, Protocol};

/// How long the other side may be silent when it owes something.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub type Link = link::Link<Note>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    /// The first from each side: its endpoint, and the core that it is pinned to.
    Ready { addr: String, core: Option<usize> },
    /// From the leader.
    Play(Batch),
    /// From the follower: all that it received in the batch was right.
    Done,
    /// The leader's last, if all went well.
    End,
}

impl Protocol for Note {
    const COMMAND: &str = "perf";
    const VERSION: u32 = 1;
}
