//! What the safe API accepts as a buffer, and gives back.

use crate::{Buf, SharedBuf};

/// The memory that an operation was given.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Payload {
    /// None: an inject, an atomic that fetches nothing, or a peer's write.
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
}

/// What an operation can read: a [`Buf`], a [`SharedBuf`], a `Vec` of up to four of either,
/// or `()` for no bytes.
pub trait Source: sealed::Ranges + Into<Payload> {}

/// What an operation can write: a [`Buf`], or a `Vec` of up to four.
pub trait Destination: Source + sealed::Exclusive {}

impl<T: Source + sealed::Exclusive> Destination for T {}

pub(crate) mod sealed {
    use crate::{Buf, SharedBuf};

    pub trait Ranges {
        fn ranges(&self) -> (&[Buf], &[SharedBuf]);
    }

    pub trait Exclusive {}
    impl Exclusive for Buf {}
    impl Exclusive for Vec<Buf> {}
}

macro_rules! source {
    ($type:ty, $variant:ident, |$this:ident| $ranges:expr) => {
        impl Source for $type {}

        impl sealed::Ranges for $type {
            #[inline]
            fn ranges(&self) -> (&[Buf], &[SharedBuf]) {
                let $this = self;
                $ranges
            }
        }

        impl From<$type> for Payload {
            #[inline]
            fn from(source: $type) -> Self {
                Self::$variant(source)
            }
        }
    };
}

source!(Buf, Buf, |buf| (std::slice::from_ref(buf), &[]));
source!(SharedBuf, Shared, |buf| (&[], std::slice::from_ref(buf)));
source!(Vec<Buf>, Bufs, |bufs| (bufs, &[]));
source!(Vec<SharedBuf>, SharedBufs, |bufs| (&[], bufs));

impl Source for () {}

impl sealed::Ranges for () {
    fn ranges(&self) -> (&[Buf], &[SharedBuf]) {
        (&[], &[])
    }
}

impl From<()> for Payload {
    fn from((): ()) -> Self {
        Self::None
    }
}
