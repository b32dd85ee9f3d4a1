//! A device's errors: from a control call, from a post, and in a completion.

use std::{fmt, io};

use crate::Addr;

/// Why a device could not be opened or set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No device can be used.
    #[error("{0}")]
    NoDevice(String),
    /// The address cannot be reached from this device.
    #[error("cannot reach {addr}: {why}")]
    Unreachable {
        /// The address.
        addr: Addr,
        /// The likely cause.
        why: &'static str,
    },
    /// The device, or its driver, lacks what was asked for.
    #[error("{0}")]
    Unsupported(String),
    /// A peer on this host cannot accept a connection just now. Try again.
    #[error("the peer is busy")]
    Busy,
    /// The operating system or the driver returned an error.
    #[error("cannot {action}: {source}{}", remedy(source))]
    Os {
        /// What was being done.
        action: &'static str,
        /// What the system said.
        source: io::Error,
    },
    /// The adapter's driver returned an error whose likely cause is known.
    #[error("cannot {action}: {source}; {remedy}")]
    Driver {
        /// What was being done.
        action: &'static str,
        /// What the driver said.
        source: io::Error,
        /// What to do about it.
        remedy: String,
    },
    /// A [`Rendezvous`](crate::Rendezvous) failed.
    #[error("cannot exchange addresses at {place:?}: {source}{}", remedy(source))]
    Rendezvous {
        /// The `HOST:PORT` of the listener.
        place: String,
        /// The cause. Its kind is `TimedOut` if a process did not connect.
        source: io::Error,
    },
}

impl Error {
    /// Returns a function for `map_err` that makes an [`Error::Os`] for `action`.
    pub fn os<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::Os { action, source: source.into() }
    }

    /// Returns whether freeing memory or registrations might help.
    pub fn is_shortage(&self) -> bool {
        use io::ErrorKind::{OutOfMemory, StorageFull};
        matches!(self, Self::Os { source, .. } | Self::Driver { source, .. }
            if matches!(source.kind(), OutOfMemory | StorageFull))
    }
}

fn remedy(error: &io::Error) -> &'static str {
    if efa_os::process::is_descriptor_limit(error) {
        "; raise the limit with `ulimit -n`"
    } else {
        ""
    }
}

/// Text that could not be parsed. The message says what was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// Why a request was not posted. Nothing has happened, and no completion follows.
///
/// A caller must handle each differently, so the list is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    /// The queue that all routes share is full. Polling makes room.
    #[error("the send queue is full: poll, then try again")]
    QueueFull,
    /// This route is full until the peer polls. Other routes may have room.
    #[error("the peer has no room until it polls")]
    RouteFull,
    /// The request can never be posted.
    #[error(transparent)]
    Failed(Fault),
}

/// Why a posted request failed. The numbers are the adapter's `vendor_err` values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fault(pub u32);

macro_rules! faults {
    ($($name:ident = $code:literal $text:literal,)*) => {
        impl Fault {
            $(#[doc = $text] pub const $name: Self = Self($code);)*
        }

        impl fmt::Display for Fault {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($code => f.write_str($text),)*
                    code => write!(f, "the adapter reported error {code}"),
                }
            }
        }
    };
}

faults! {
    FLUSHED = 1 "the queue pair was closed with the request outstanding",
    QP_INTERNAL = 2 "the adapter reported an internal error; see dmesg",
    UNSUPPORTED = 3 "the device does not support this operation",
    BAD_ROUTE = 4 "the address handle is not valid",
    BAD_LOCAL_KEY = 5 "the local buffer is not registered for this access, or its region was closed",
    TOO_LONG = 6 "the request is longer than the device allows",
    OVERRUN = 4202 "peers' writes with data overran the adapter's completion queue, and this endpoint must be closed: poll more often, or set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0",
    BAD_REMOTE_KEY = 7 "the remote range is not registered under this key for this access",
    RESET = 8 "the peer closed its endpoint or exited",
    NO_QP = 9 "no endpoint has this address: the peer has closed it, exited or restarted",
    RNR = 10 "the peer has no receive posted",
    TOO_LONG_FOR_PEER = 11 "the packet is longer than the peer's receive buffer",
    BAD_RESPONSE = 12 "the peer's adapter gave a bad response",
    UNRESPONSIVE = 13 "the peer stopped answering: check that its process and instance still run",
    UNKNOWN_TO_PEER = 14 "the peer has not inserted this endpoint's address, which RDMA needs",
    UNREACHABLE = 15 "the peer never answered: on EC2, both instances need a security group that allows all traffic to and from itself",
    FEATURE_MISMATCH = 18 "the two queue pairs disagree on unsolicited write receive",
    ABORTED = 4127 "the peer gave up its side of this operation",
    DISOWNED = 4200 "the peer gave up its operations with this endpoint after a failure: see its log",
    DECLINED = 4204 "the peer is short of descriptors, and must be reached through the network device",
    COPY_FAILED = 4203 "a copy to or from an accelerator's memory failed: see the log of the process that has it",
    OVERLOADED = 4201 "the receiver held more of the sender's messages than FI_EFA_BACKLOG_HARD_LIMIT allows",
}

impl std::error::Error for Fault {}
