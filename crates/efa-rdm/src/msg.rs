//! What a caller learns about a message.

use efa_core::{FiAddr, Flags};

use crate::pool::Id;
use crate::rxe::Rxe;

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
