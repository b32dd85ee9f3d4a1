//! The errors of calls and of completions.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use efa_device::{Addr, Fault, ParseError};

/// The error of a call or of a completion.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A queue is full. Poll, then try again.
    #[error("a queue is full: poll, then try again")]
    Again,
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    /// This endpoint or device does not offer the operation.
    #[error("{0}")]
    Unsupported(Cow<'static, str>),
    /// An environment variable has a bad value. The text names it.
    #[error("{0}")]
    Setting(String),
    /// The payload is longer than the operation allows.
    #[error("{len} bytes are more than the {limit} that this operation takes")]
    TooLong {
        /// The payload's length.
        len: usize,
        /// The longest length that is allowed.
        limit: usize,
    },
    /// The receive buffer was filled, and the rest of the message dropped.
    #[error("the message is {}longer than the receive buffer", by_bytes(*overflow))]
    Truncated {
        /// How many bytes were dropped. It is 0 if an adapter refused the whole message, because
        /// the adapter does not report its length. The buffer's contents are then undefined.
        overflow: usize,
    },
    /// A receive was cancelled before a message matched it, or a transfer before it completed.
    #[error("the operation was cancelled")]
    Canceled,
    /// A peek found no matching message.
    #[error("no message matches")]
    NoMessage,
    /// The timeout passed before anything completed.
    #[error("nothing completed in time")]
    TimedOut,
    /// An allocation of this many bytes failed.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// The GPU driver failed to copy the operation's bytes. The log has the reason.
    #[error("{}", Fault::COPY_FAILED)]
    Copy,
    /// A peer cannot be reached, has gone, or has broken the protocol.
    #[error(transparent)]
    Peer(Arc<PeerError>),
    /// The device or the operating system returned an error.
    #[error(transparent)]
    Device(Arc<efa_device::Error>),
}

fn by_bytes(count: usize) -> String {
    if count == 0 { String::new() } else { format!("{count} bytes ") }
}

impl Error {
    /// Returns an [`Error::Invalid`] with this message.
    #[cold]
    pub fn invalid(why: impl Into<Cow<'static, str>>) -> Self {
        Self::Invalid(why.into())
    }

    pub(crate) fn no_waiter() -> Self {
        Self::invalid("only a queue that was opened with a Waiter can be waited on")
    }
}

impl From<efa_device::Error> for Error {
    fn from(error: efa_device::Error) -> Self {
        match error {
            efa_device::Error::Unsupported(why) => Self::Unsupported(why.into()),
            error => Self::Device(Arc::new(error)),
        }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<PeerError> for Error {
    fn from(error: PeerError) -> Self {
        Self::Peer(Arc::new(error))
    }
}

/// An error between two endpoints, and its cause.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerError {
    /// The endpoint that reports the error.
    pub local: Addr,
    /// The other endpoint.
    pub peer: Addr,
    /// The cause, as the closest completion status of the adapter.
    pub fault: Fault,
    /// A more exact description than `fault`, if there is one.
    pub detail: Option<&'static str>,
}

impl PeerError {
    /// Returns the error that `local` reports about `peer`.
    pub fn new(local: Addr, peer: Addr, fault: Fault, detail: Option<&'static str>) -> Self {
        Self { local, peer, fault, detail }
    }
}

impl fmt::Display for PeerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail {
            Some(detail) => f.write_str(detail),
            None => self.fault.fmt(f),
        }?;
        write!(f, " (peer {}, this endpoint {})", self.peer, self.local)
    }
}

impl std::error::Error for PeerError {}

/// The error of an operation that was not posted, together with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct PostFailed<B> {
    /// The buffer that the call was given.
    pub buf: B,
    /// Why the operation was not posted.
    pub error: Error,
}

impl<B> From<PostFailed<B>> for Error {
    fn from(failed: PostFailed<B>) -> Self {
        failed.error
    }
}
