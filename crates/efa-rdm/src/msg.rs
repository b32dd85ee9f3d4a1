//! What a caller says about a message, and learns about one.

use efa_core::{FiAddr, Flags};

use crate::pool::Id;
use crate::rxe::Rxe;

/// Where a message goes and how: `Msg::to(peer).tag(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Msg {
    pub(crate) to: FiAddr,
    pub(crate) tag: Option<u64>,
    pub(crate) data: Option<u64>,
    pub(crate) flags: Flags,
}

impl Msg {
    /// An untagged message.
    #[inline]
    pub fn to(peer: FiAddr) -> Self {
        Self { to: peer, tag: None, data: None, flags: Flags::empty() }
    }

    /// Tags it. Tagged and untagged messages never match each other's receives.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Attaches data to the receiver's completion.
    #[inline]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Completes the send only once a receive has matched and holds the payload.
    #[inline]
    pub fn delivery_complete(self) -> Self {
        Self { flags: self.flags | Flags::DELIVERY_COMPLETE, ..self }
    }

    /// Says that another send follows at once, so that the adapter can start both together.
    #[inline]
    pub fn more(self) -> Self {
        Self { flags: self.flags | Flags::MORE, ..self }
    }
}

/// Which messages a receive takes: `Match::tag(7).from(peer)`.
///
/// A message goes to the oldest receive that takes it, and a receive takes the oldest such message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Match {
    pub(crate) tag: Option<u64>,
    pub(crate) ignore: u64,
    pub(crate) from: Option<FiAddr>,
}

impl Match {
    /// Untagged messages from anyone.
    #[inline]
    pub fn untagged() -> Self {
        Self { tag: None, ignore: 0, from: None }
    }

    /// Messages with this tag from anyone.
    #[inline]
    pub fn tag(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::untagged() }
    }

    /// All tagged messages.
    #[inline]
    pub fn any_tag() -> Self {
        Self::tag(0).ignore(u64::MAX)
    }

    /// Lets the tag differ in these bits.
    #[inline]
    pub fn ignore(self, bits: u64) -> Self {
        Self { ignore: bits, ..self }
    }

    /// Only from this peer.
    #[inline]
    pub fn from(self, peer: FiAddr) -> Self {
        Self { from: Some(peer), ..self }
    }
}

/// What is known of a message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Its length.
    pub len: usize,
    /// Its tag.
    pub tag: Option<u64>,
    /// The data that its sender attached.
    pub data: Option<u64>,
    /// Its sender, if that is in the address vector.
    pub source: Option<FiAddr>,
}

/// A message set aside, which no other receive can take.
///
/// Receive it or discard it. Otherwise it stays until its endpoint closes.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    pub(crate) envelope: Envelope,
    pub(crate) rxe: Id<Rxe>,
    /// Random, so that a used claim, or another endpoint's, finds nothing.
    pub(crate) ticket: u64,
}

impl Claim {
    /// What is known of the message.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }
}

/// The completion flag for a message with this tag.
#[inline(always)]
pub(crate) fn kind_flag(tag: Option<u64>) -> Flags {
    if tag.is_some() { Flags::TAGGED } else { Flags::MSG }
}
