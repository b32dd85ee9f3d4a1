//! What a caller says about an operation.

use crate::{Error, FiAddr, Flags};

/// Where an operation goes and how: `Msg::to(peer).tag(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Msg {
    /// The peer.
    pub to: FiAddr,
    /// The tag of a message.
    pub tag: Option<u64>,
    /// Data for a completion at the peer.
    pub data: Option<u64>,
    /// How it is to be done.
    pub flags: Flags,
}

impl Msg {
    /// An untagged message, or a one-sided operation.
    #[inline]
    pub fn to(peer: FiAddr) -> Self {
        Self { to: peer, tag: None, data: None, flags: Flags::empty() }
    }

    /// Tags it. Tagged and untagged messages never match each other's receives.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Attaches data to the receiver's completion. A write with data gets one at its target.
    #[inline]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Completes it only once the payload is in a matching receive, or in the target's memory.
    #[inline]
    pub fn delivery_complete(self) -> Self {
        self.with(Flags::DELIVERY_COMPLETE)
    }

    /// Has a safe endpoint report it only if it fails. Otherwise it is just [counted](crate::Cntr),
    /// and a later poll drops its buffers, which suits a [`SharedBuf`](crate::SharedBuf).
    #[inline]
    pub fn quiet(self) -> Self {
        self.with(Flags::QUIET)
    }

    /// Says that another operation follows at once, so that the adapter can start both together.
    #[inline]
    pub fn more(self) -> Self {
        self.with(Flags::MORE)
    }

    /// Refuses what a write or an atomic would have to ignore.
    #[inline(always)]
    pub fn check_write(&self) -> Result<(), Error> {
        self.tag.map_or(Ok(()), |_| {
            Err(Error::invalid("only a message has a tag: the target of a write sees its data"))
        })
    }

    /// Refuses what a read would have to ignore.
    #[inline(always)]
    pub fn check_read(&self) -> Result<(), Error> {
        match (self.tag, self.data) {
            (None, None) => Ok(()),
            (Some(_), _) => Err(Error::invalid("a read has no tag")),
            _ => Err(Error::invalid(
                "a read brings its target no data: follow it with a write or a send",
            )),
        }
    }

    /// Adds `flags`.
    #[inline(always)]
    pub fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

/// Which messages a receive takes: `Match::tag(7).from(peer)`.
///
/// A message goes to the oldest receive that takes it, and a receive takes the oldest such message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Match {
    /// The tag, or `None` for untagged messages.
    pub tag: Option<u64>,
    /// The bits in which the tag may differ.
    pub ignore: u64,
    /// The sender, or `None` for any.
    pub from: Option<FiAddr>,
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
