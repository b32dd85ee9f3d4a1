//! What an endpoint says about its unfinished work and its peers.

use std::fmt;

use efa_core::{Addr, Backend, Error, FiAddr};

use crate::wire::Features;

/// What an endpoint holds at one moment. All but `peers` and `bad_packets` are 0 when it is idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Transmit entries: operations that are queued or wait for their peer, and responses to reads.
    pub txes: usize,
    /// Receive entries: unexpected or claimed messages, and partly received messages and writes.
    pub rxes: usize,
    /// Packet entries: copies of packets that came unexpected or out of order, or that met RNR.
    pub pkes: usize,
    /// Work requests that the device has not completed.
    pub requests: usize,
    /// Receives that no message has matched.
    pub posted: usize,
    /// Messages that no receive has matched.
    pub unexpected: usize,
    /// Messages that are held because they have overtaken an earlier one.
    pub reordered: usize,
    /// The bytes that count against [`Settings::backlog_soft_limit`](crate::Settings::backlog_soft_limit).
    pub backlog: usize,
    /// The peers that the endpoint keeps state for.
    pub peers: usize,
    /// How many packets have been dropped as malformed or unexpected.
    pub bad_packets: u64,
}

/// An unfinished operation or an unreceived message. It prints as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outstanding {
    /// The kind of item, such as `send` or `unexpected message`.
    pub kind: &'static str,
    /// The operation's context, if the local caller posted it.
    pub context: Option<u64>,
    /// The peer, with the index in the address vector if it has one. A receive may name none.
    pub peer: Option<(Addr, Option<FiAddr>)>,
    /// The tag, or the immediate that is expected.
    pub tag: Option<u64>,
    /// The bits of the tag that a receive ignores.
    pub ignore: u64,
    /// How many bytes have gone or come, and how many there are. An expectation counts writes.
    pub progress: Option<(usize, usize)>,
    /// What must happen next.
    pub awaits: Awaited,
}

/// What holds an operation up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// The peer's handshake.
    Handshake,
    /// The end of a back-off: the peer had no receive posted, or could not be contacted.
    Backoff,
    /// Room in the device's send queue, or the peer's turn to post.
    Room,
    /// The device's CQE.
    Device,
    /// The peer's CTS, which it sends once a receive has matched.
    Grant,
    /// The peer's EOR, which it sends once it has read the payload.
    Fetch,
    /// The peer's receipt, or the bytes asked for.
    Answer,
    /// A message that matches.
    Message,
    /// A receive that matches.
    Receive,
    /// The rest of the payload.
    Bytes,
    /// An earlier message from the same peer, which this one has overtaken.
    Predecessor,
    /// Peers' writes with the expected immediate.
    Writes,
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Handshake => "the peer's handshake: is the peer polling?",
            Self::Backoff => "the peer to have room for packets: is the peer polling?",
            Self::Room => "room in the device or the peer's ring: are both sides polling?",
            Self::Device => "the device's completion",
            Self::Grant => "the peer to match it and ask for the rest (CTS)",
            Self::Fetch => "the peer to match it and fetch it (EOR)",
            Self::Answer => "the peer's answer",
            Self::Message => "a message that matches",
            Self::Receive => "a receive that matches",
            Self::Bytes => "the rest of its bytes: is the peer polling?",
            Self::Predecessor => "an earlier message from that peer",
            Self::Writes => "writes with that immediate",
        })
    }
}

impl fmt::Display for Outstanding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind)?;
        for (name, value) in [
            ("context", self.context),
            (if self.awaits == Awaited::Writes { "immediate" } else { "tag" }, self.tag),
            ("ignore", Some(self.ignore).filter(|bits| *bits != 0)),
        ] {
            value.iter().try_for_each(|value| write!(f, ", {name} {value:#x}"))?;
        }
        self.progress.iter().try_for_each(|(done, all)| write!(f, ", {done} of {all}"))?;
        match self.peer {
            Some((addr, Some(index))) => write!(f, ", peer {index} ({addr})")?,
            Some((addr, None)) => write!(f, ", peer {addr}")?,
            None => {}
        }
        write!(f, ": waits for {}", self.awaits)
    }
}

/// What one endpoint knows of one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerInfo {
    /// The peer's raw address.
    pub addr: Addr,
    /// How far the connection has come.
    pub state: PeerState,
    /// The kind of device that packets to the peer take, once one has been sent.
    pub route: Option<Backend>,
    /// The features in the peer's handshake, once that has come.
    pub features: Option<Features>,
    /// Whether reads from the peer use the adapter's RDMA read.
    pub rdma_read: bool,
    /// Whether writes to the peer use the adapter's RDMA write.
    pub rdma_write: bool,
}

/// How far an endpoint has come with a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerState {
    /// Neither endpoint has sent the other anything.
    Cold,
    /// Handshakes are under way.
    Handshaking,
    /// Handshakes are exchanged, and there is a route.
    Ready,
    /// The peer has exited, or did not answer the last attempt to reach it. A peer that has only been silent is
    /// tried again with the next operation.
    Failed(Error),
}
