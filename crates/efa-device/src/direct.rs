//! The requests and completions of a direct queue pair.
//!
//! The queue pair keeps each request's context in the slot that its WQE names, so that a common
//! operation needs no other record. A *staged* receive is one into a buffer of the queue pair, for a
//! caller whose memory the adapter cannot write.

use crate::{Addr, Fault, Origin, Remote, Sink};

/// What a WQE of the send queue does.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Sends a packet.
    Send {
        /// The immediate data.
        immediate: Option<u32>,
    },
    /// Reads a peer's memory.
    Read {
        /// The start of the range.
        from: Remote,
    },
    /// Writes a peer's memory.
    Write {
        /// The start of the range.
        to: Remote,
        /// The immediate data.
        immediate: Option<u32>,
        /// The adapter is told that packet rate matters more than latency.
        is_high_pps: bool,
    },
}

/// What the caller gets back when a request completes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// The operation's context.
    pub context: usize,
    /// Anything else that its completion needs, such as its flags.
    pub detail: u64,
    /// Whether its success makes an entry.
    pub report: Report,
}

/// Whether a request's success makes an entry in the caller's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Report {
    /// It does not.
    #[default]
    Unsignaled,
    /// It does.
    Signaled,
}

impl From<bool> for Report {
    #[inline]
    fn from(is_signaled: bool) -> Self {
        if is_signaled { Self::Signaled } else { Self::Unsignaled }
    }
}

/// A success that needs no more work.
#[derive(Debug)]
pub enum Done<'a> {
    /// A send, a read or a write has completed.
    Sent(Request),
    /// A message is in the buffers of this receive.
    Received(Request, Arrival<'a>),
    /// A peer has written with immediate data, which may have consumed a receive.
    Written(Option<Request>, Arrival<'a>),
}

/// What a CQE says of a message or a peer's write.
#[derive(Debug)]
pub struct Arrival<'a> {
    /// The number of bytes. A datagram's includes its 40-byte header.
    pub len: usize,
    /// The immediate data.
    pub immediate: Option<u32>,
    /// The sender, unless the poll did not ask for it.
    pub from: Option<Origin<'a>>,
}

/// The completion queues that the application is reading. No others are polled once exported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// That of sends, reads and writes.
    pub tx: bool,
    /// That of receives.
    pub rx: bool,
}

/// Receives what a direct queue pair's poll reports. Requests with a token, and staged receives, go
/// to the methods of [`Sink`].
pub trait DirectSink: Sink {
    /// A [`Request`] has succeeded, or a peer has written.
    fn done(&mut self, done: Done<'_>);

    /// A send, a read or a write to `peer` has failed.
    fn send_failed(&mut self, request: Request, peer: Addr, fault: Fault);

    /// A receive into the caller's buffers has failed.
    fn recv_failed(&mut self, request: Request, fault: Fault);

    /// A staged receive has ended. Unless it failed, what consumed it is reported next.
    fn staged_ended(&mut self, result: Result<(), Fault>);
}
