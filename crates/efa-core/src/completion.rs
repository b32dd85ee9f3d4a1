//! The reports of finished operations.

use crate::{Buf, Error, FiAddr, Payload};

bitflags::bitflags! {
    /// What an operation is, and how it is to be done. The values are libfabric's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Flags: u64 {
        /// An untagged message.
        const MSG = 1 << 1;
        /// A read or a write.
        const RMA = 1 << 2;
        /// A tagged message.
        const TAGGED = 1 << 3;
        /// An atomic.
        const ATOMIC = 1 << 4;
        /// Ours, for the safe API: see [`Msg::quiet`](crate::Msg::quiet).
        const QUIET = 1 << 7;
        /// A read, or an atomic that fetches.
        const READ = 1 << 8;
        /// A write, or an atomic that does not fetch.
        const WRITE = 1 << 9;
        /// A receive.
        const RECV = 1 << 10;
        /// A send.
        const SEND = 1 << 11;
        /// A peer's read of this endpoint's memory.
        const REMOTE_READ = 1 << 12;
        /// A peer's write to it. It has a completion only if it brings data.
        const REMOTE_WRITE = 1 << 13;
        /// A receive takes messages until it is nearly full. Its last completion has this flag too.
        const MULTI_RECV = 1 << 16;
        /// The peer attached data to this completion.
        const REMOTE_CQ_DATA = 1 << 17;
        /// Another operation follows at once, so the doorbell can wait.
        const MORE = 1 << 18;
        /// Report success. Failure is always reported.
        const COMPLETION = 1 << 24;
        /// The buffer is the caller's again as soon as the call returns.
        const INJECT = 1 << 25;
        /// Complete only once the payload is in the receiver's buffer.
        const DELIVERY_COMPLETE = 1 << 28;
    }
}

impl Flags {
    /// Whether the caller hears of the success of an operation with these flags.
    #[inline(always)]
    pub fn is_signaled(self) -> bool {
        self & (Self::COMPLETION | Self::QUIET) == Self::COMPLETION
    }
}

/// A finished raw operation.
#[derive(Clone, Debug)]
pub struct CqEntry {
    /// What the operation was given.
    pub context: usize,
    /// What it was.
    pub flags: Flags,
    /// How many bytes a receive stored.
    pub len: usize,
    /// The address at which it stored them.
    pub buf: usize,
    /// The sender's data, with [`Flags::REMOTE_CQ_DATA`].
    pub data: u64,
    /// The tag of a received message.
    pub tag: u64,
    /// Its sender.
    pub source: FiAddr,
    /// Why the operation failed, if it did.
    pub error: Option<Box<Error>>,
}

impl CqEntry {
    /// A success with nothing more to say.
    #[inline(always)]
    pub fn new(context: usize, flags: Flags) -> Self {
        Self {
            context,
            flags,
            len: 0,
            buf: 0,
            data: 0,
            tag: 0,
            source: FiAddr::UNKNOWN,
            error: None,
        }
    }

    /// Makes it a failure.
    #[cold]
    pub fn failed(self, error: Error) -> Self {
        Self { error: Some(Box::new(error)), ..self }
    }
}

/// A finished operation of the safe API, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the operation was given. 0 for a failed inject.
    pub context: u64,
    /// What it was.
    pub flags: Flags,
    /// How many bytes a receive stored.
    pub len: usize,
    /// The tag of a received message.
    pub tag: u64,
    /// The data that its sender attached.
    pub data: Option<u64>,
    /// Its sender, if that is in the address vector.
    pub source: Option<FiAddr>,
    /// Whether the operation worked.
    pub result: Result<(), Error>,
    /// Its buffers, which come back even if it failed.
    pub payload: Payload,
}

impl Completion {
    #[inline(always)]
    pub(crate) fn new(entry: CqEntry, payload: Payload, context: u64) -> Self {
        let CqEntry { flags, len, tag, .. } = entry;
        let data = flags.contains(Flags::REMOTE_CQ_DATA).then_some(entry.data);
        let result = entry.error.map_or(Ok(()), |error| Err(*error));
        Self { context, flags, len, tag, data, source: entry.source.known(), result, payload }
    }

    /// That of an operation which was never started, for those who report all outcomes alike.
    pub fn not_posted(payload: Payload, error: Error) -> Self {
        Self::new(CqEntry::new(0, Flags::empty()).failed(error), payload, 0)
    }

    /// Whether the operation was a receive.
    #[inline]
    pub fn is_recv(&self) -> bool {
        self.flags.contains(Flags::RECV)
    }

    /// The buffer of an operation that worked and was given one [`Buf`].
    #[inline(always)]
    pub fn into_buf(self) -> Result<Buf, Error> {
        self.result?;
        match self.payload {
            Payload::Buf(buf) => Ok(buf),
            _ => Err(Error::invalid("the operation was not given one Buf: see `payload`")),
        }
    }
}

/// Which of an endpoint's operations a completion queue reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Sends, reads, writes and atomics.
    Tx,
    /// Receives, and peers' writes that bring data.
    Rx,
    /// All.
    Both,
    /// None. The queue only drives the endpoint, as a wait for a counter must.
    Neither,
}

impl Side {
    #[inline(always)]
    pub(crate) fn has_tx(self) -> bool {
        matches!(self, Self::Tx | Self::Both)
    }

    #[inline(always)]
    pub(crate) fn has_rx(self) -> bool {
        matches!(self, Self::Rx | Self::Both)
    }
}
