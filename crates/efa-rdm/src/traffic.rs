//! What an endpoint has moved, and how.

use std::fmt;

/// A subprotocol of protocol v4: one way of moving an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subprotocol {
    /// A message in one packet.
    Eager,
    /// A message in several packets that go at once.
    Medium,
    /// A message in packets that its receiver asks for.
    LongCts,
    /// A message that its receiver reads with RDMA read.
    LongRead,
    /// A write by the adapter. Its target sees it only if it brings data.
    RdmaWrite,
    /// A read by the adapter. Its target never sees it.
    RdmaRead,
    /// A write that the target's CPU takes part in.
    EmulatedWrite,
    /// A read in packets.
    EmulatedRead,
    /// An atomic, which is always emulated.
    Atomic,
}

impl Subprotocol {
    /// Every subprotocol.
    pub const ALL: &[Self] = &[
        Self::Eager,
        Self::Medium,
        Self::LongCts,
        Self::LongRead,
        Self::RdmaWrite,
        Self::RdmaRead,
        Self::EmulatedWrite,
        Self::EmulatedRead,
        Self::Atomic,
    ];
}

impl fmt::Display for Subprotocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A count of operations and of their payload bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// How many operations have started.
    pub operations: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

/// A [`Volume`] for each [`Subprotocol`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volumes {
    // Two arrays, because adding to adjacent counters is vectorised into more instructions.
    operations: [u64; Subprotocol::ALL.len()],
    bytes: [u64; Subprotocol::ALL.len()],
}

impl Volumes {
    /// Returns the volume of one subprotocol.
    pub fn of(&self, how: Subprotocol) -> Volume {
        Volume { operations: self.operations[how as usize], bytes: self.bytes[how as usize] }
    }

    /// Returns the volume of all subprotocols together.
    pub fn total(&self) -> Volume {
        let sum = |counts: &[u64]| counts.iter().copied().fold(0, u64::wrapping_add);
        Volume { operations: sum(&self.operations), bytes: sum(&self.bytes) }
    }

    #[inline]
    pub(crate) fn add(&mut self, how: Subprotocol, len: usize) {
        self.add_all(how, 1, len);
    }

    #[inline]
    pub(crate) fn add_all(&mut self, how: Subprotocol, count: usize, len: usize) {
        self.operations[how as usize] += count as u64;
        // A peer may claim any length.
        self.bytes[how as usize] = self.bytes[how as usize].wrapping_add(len as u64);
    }
}

/// Counts since an endpoint was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The caller's operations.
    pub sent: Volumes,
    /// Peers' operations.
    pub received: Volumes,
    /// Calls that were refused with [`Error::Again`](crate::Error::Again).
    pub refused_calls: u64,
    /// Packets for which a peer had no receive posted (RNR).
    pub refused_packets: u64,
    /// Packets that were posted again after RNR, and lost datagrams that `udp` has sent again.
    pub retransmissions: u64,
    /// The highest [`Usage::unexpected`](crate::Usage::unexpected).
    pub most_unexpected: usize,
    /// The highest [`Usage::reordered`](crate::Usage::reordered).
    pub most_reordered: usize,
}
