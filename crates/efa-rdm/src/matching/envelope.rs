//! What a caller learns about a message.

use efa_core::FiAddr;

use crate::pool::Id;
use crate::rx::Rxe;

/// What is known of a message before it is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The length of the payload.
    pub len: usize,
    /// The tag, if the message is tagged.
    pub tag: Option<u64>,
    /// The remote CQ data that the sender attached.
    pub data: Option<u64>,
    /// The sender, if that is in the address vector.
    pub source: Option<FiAddr>,
}

/// A claimed message (`FI_CLAIM`), which no other receive can take.
///
/// Receive it or discard it. Otherwise it stays until its endpoint closes.
#[derive(Debug)]
#[must_use]
pub struct Claim {
    pub(crate) envelope: Envelope,
    pub(crate) rxe: Id<Rxe>,
    /// A random value, so that a used claim, or another endpoint's, finds nothing.
    pub(crate) token: u64,
}

impl Claim {
    /// Returns what is known of the message.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }
}
