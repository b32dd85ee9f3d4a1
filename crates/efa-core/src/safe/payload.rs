//! The buffers that the safe API takes, and the completion that returns them.

use crate::{Buf, CqEntry, Error, FiAddr, Flags, Part, PartMut, SharedBuf};

/// The completion of an operation on a safe endpoint, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The context that the operation was posted with, or 0 for a failed inject.
    pub context: u64,
    /// The kind of operation.
    pub flags: Flags,
    /// How many bytes a receive stored.
    pub len: usize,
    /// The tag of a received message.
    pub tag: u64,
    /// The remote CQ data that the sender attached.
    pub data: Option<u64>,
    /// The sender, if it is in the address vector.
    pub source: Option<FiAddr>,
    /// Whether the operation succeeded.
    pub result: Result<(), Error>,
    /// The operation's buffers, which are returned even if it failed.
    pub payload: Payload,
}

impl Completion {
    #[inline]
    pub(crate) fn new(entry: CqEntry, payload: Payload, context: u64) -> Self {
        let CqEntry { flags, len, tag, .. } = entry;
        let data = flags.contains(Flags::REMOTE_CQ_DATA).then_some(entry.data);
        let result = entry.error.map_or(Ok(()), |error| Err(*error));
        Self { context, flags, len, tag, data, source: entry.source.known(), result, payload }
    }

    /// Returns a failed completion for an operation that could not be posted.
    pub fn not_posted(payload: Payload, error: Error) -> Self {
        Self::new(CqEntry::new(0, Flags::empty()).failed(error), payload, 0)
    }

    /// Whether the operation was a receive.
    #[inline]
    pub fn is_recv(&self) -> bool {
        self.flags.contains(Flags::RECV)
    }

    /// Returns the buffer of a successful operation.
    ///
    /// # Errors
    /// The operation's error, or [`Error::Invalid`] if its payload is not a single [`Buf`].
    #[inline]
    pub fn into_buf(self) -> Result<Buf, Error> {
        self.result?;
        match self.payload {
            Payload::Buf(buf) => Ok(buf),
            _ => Err(Error::invalid("the operation was not given one Buf: see `payload`")),
        }
    }
}

/// The memory that an operation was given.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Payload {
    /// No buffer: an inject, an atomic that fetches nothing, or a peer's write.
    #[default]
    None,
    /// One exclusive range.
    Buf(Buf),
    /// One shared range.
    Shared(SharedBuf),
    /// Several exclusive ranges.
    Bufs(Vec<Buf>),
    /// Several shared ranges.
    SharedBufs(Vec<SharedBuf>),
    /// A range of a region that was read.
    Part(Part),
    /// A range of a region that may have been written.
    PartMut(PartMut),
}

/// What an operation can read: a [`Buf`], a [`SharedBuf`], a `Vec` of up to four of either,
/// a [`Part`], a [`PartMut`], or `()` for no bytes.
pub trait Source: sealed::Ranges + Into<Payload> {}

/// What an operation can write: a [`Buf`], a `Vec` of up to four, or a [`PartMut`].
pub trait Destination: Source + sealed::Exclusive {}

impl<T: Source + sealed::Exclusive> Destination for T {}

pub(crate) mod sealed {
    use crate::{Buf, Part, PartMut, SharedBuf};

    pub trait Ranges {
        fn ranges(&self) -> (&[Buf], &[SharedBuf]);

        fn part(&self) -> Option<&Part>;
    }

    pub trait Exclusive {}
    impl Exclusive for Buf {}
    impl Exclusive for Vec<Buf> {}
    impl Exclusive for PartMut {}
}

macro_rules! source {
    ($type:ty, $into:expr, |$this:ident| $ranges:expr) => {
        source!($type, $into, |$this| $ranges, None);
    };
    ($type:ty, $into:expr, |$this:ident| $ranges:expr, $part:expr) => {
        impl Source for $type {}

        impl sealed::Ranges for $type {
            #[inline]
            fn ranges(&self) -> (&[Buf], &[SharedBuf]) {
                let $this = self;
                $ranges
            }

            #[inline]
            fn part(&self) -> Option<&Part> {
                let $this = self;
                _ = $this;
                $part
            }
        }

        impl From<$type> for Payload {
            #[inline]
            fn from(source: $type) -> Self {
                $into(source)
            }
        }
    };
}

source!(Buf, Payload::Buf, |buf| (std::slice::from_ref(buf), &[]));
source!(SharedBuf, Payload::Shared, |buf| (&[], std::slice::from_ref(buf)));
source!(Vec<Buf>, Payload::Bufs, |bufs| (bufs, &[]));
source!(Vec<SharedBuf>, Payload::SharedBufs, |bufs| (&[], bufs));
source!((), |()| Payload::None, |_none| (&[], &[]));
source!(Part, Payload::Part, |_part| (&[], &[]), Some(_part));
source!(PartMut, Payload::PartMut, |_part| (&[], &[]), Some(_part));
