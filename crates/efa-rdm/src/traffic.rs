//! What an endpoint has moved, and how.

use std::fmt;

/// A way in which the protocol moves an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subprotocol {
    /// A message in one packet.
    Eager,
    /// A message in several packets that go at once.
    Medium,
    /// A message in packets that its receiver asks for.
    LongCts,
    /// A message that its receiver fetches with RDMA read.
    LongRead,
    /// A write by the adapter. Its target sees it only if it brings data.
    RdmaWrite,
    /// A read by the adapter. Its target never sees it.
    RdmaRead,
    /// A write that the target's CPU takes part in.
    EmulatedWrite,
    /// A read in packets.
    EmulatedRead,
    /// An atomic.
    Atomic,
}

impl Subprotocol {
    /// Each of them.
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

/// So many operations, with so many bytes of payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// How many have begun.
    pub operations: u64,
    /// Their whole lengths.
    pub bytes: u64,
}

/// A [`Volume`] for each [`Subprotocol`], which indexes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volumes([Volume; Subprotocol::ALL.len()]);

impl Volumes {
    #[inline(always)]
    pub(crate) fn note(&mut self, how: Subprotocol, len: usize) {
        let volume = &mut self.0[how as usize];
        volume.operations += 1;
        // A peer may claim any length.
        volume.bytes = volume.bytes.wrapping_add(len as u64);
    }
}

impl std::ops::Index<Subprotocol> for Volumes {
    type Output = Volume;

    fn index(&self, how: Subprotocol) -> &Volume {
        &self.0[how as usize]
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
    /// Those that were then sent again, and lost datagrams that `udp` has sent again.
    pub retransmissions: u64,
    /// The highest [`Usage::unexpected`](crate::Usage::unexpected).
    pub most_unexpected: usize,
    /// The highest [`Usage::reordered`](crate::Usage::reordered).
    pub most_reordered: usize,
}
