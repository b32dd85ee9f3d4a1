//! The extensions of an endpoint.

use std::fmt;

use crate::{Endpoint, Subprotocol, Traffic, Usage};

/// Statistics and diagnostics of an endpoint.
pub trait EpOps {
    /// Returns the endpoint's statistics, which are always collected.
    fn stats(&self) -> Stats;

    /// Returns the address, the statistics, and what each [outstanding](Endpoint::outstanding)
    /// operation is waiting for. The text is for people, and its wording may change.
    fn dump(&self) -> String;
}

impl<E: Endpoint> EpOps for E {
    fn stats(&self) -> Stats {
        Stats { traffic: self.as_raw().traffic(), usage: self.as_raw().usage() }
    }

    fn dump(&self) -> String {
        let lines: String = self.outstanding().iter().map(|one| format!("  {one}\n")).collect();
        let lines = if lines.is_empty() { "  nothing\n" } else { &lines };
        format!("endpoint {}\n{}outstanding:\n{lines}", self.as_raw().addr(), self.stats())
    }
}

/// An endpoint's statistics. `Display` prints them in a few lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The traffic since the endpoint was opened.
    pub traffic: Traffic,
    /// The resources in use now.
    pub usage: Usage,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { traffic, usage } = self;
        for (name, volumes) in [("sent", traffic.sent), ("received", traffic.received)] {
            for &how in Subprotocol::ALL.iter().filter(|&&how| volumes.of(how).operations > 0) {
                let volume = volumes.of(how);
                writeln!(f, "{name} {how}: {} with {} bytes", volume.operations, volume.bytes)?;
            }
        }
        let Traffic { refused_calls, refused_packets, retransmissions, .. } = traffic;
        write!(f, "refused: {refused_calls} calls, {refused_packets} packets; ")?;
        writeln!(f, "sent again: {retransmissions}; bad packets: {}", usage.bad_packets)?;
        write!(f, "unexpected: {} (at most {}); ", usage.unexpected, traffic.most_unexpected)?;
        writeln!(f, "reordered: {} (at most {})", usage.reordered, traffic.most_reordered)?;
        let Usage { txes, rxes, pkes, requests, posted, backlog, peers, .. } = usage;
        write!(f, "in use: {txes} txes, {rxes} rxes, {pkes} pkes, {requests} requests, ")?;
        writeln!(f, "{posted} receives, {backlog} bytes of backlog, {peers} peers")
    }
}
