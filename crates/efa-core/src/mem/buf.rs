//! Owned ranges of registered memory.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, slice};

use super::region::Region;
use crate::{Domain, Error, Iov};

/// A range of registered memory that nothing else can touch: a source or a destination.
///
/// Registering is slow, so make one large buffer and [split](Self::split_off) it, and use each
/// piece again when its completion hands it back.
pub struct Buf(Box<Extent>);

/// Boxed, so that a buffer passes to an endpoint and back in one register.
struct Extent {
    region: Arc<Region>,
    offset: usize,
    len: usize,
    capacity: usize,
}

impl Buf {
    /// Allocates and registers `len` zero bytes.
    pub fn new(domain: &Domain, len: usize) -> Result<Self, Error> {
        let region = Arc::new(Region::construct(domain, len)?);
        Ok(Self(Box::new(Extent { region, offset: 0, len, capacity: len })))
    }

    /// Allocates and registers a copy of `bytes`.
    pub fn copy_of(domain: &Domain, bytes: &[u8]) -> Result<Self, Error> {
        let mut buf = Self::new(domain, bytes.len())?;
        buf.copy_from_slice(bytes);
        Ok(buf)
    }

    /// Registers the whole allocation with another domain too. Without that it still works there,
    /// more slowly.
    pub fn register(&self, domain: &Domain) -> Result<(), Error> {
        self.0.region.register(domain)
    }

    /// The most that its length can be.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Sets how many bytes a send takes from it or a receive may fill. No byte changes.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        if len > self.0.capacity {
            return Err(Error::TooLong { len, limit: self.0.capacity });
        }
        self.0.len = len;
        Ok(())
    }

    /// Keeps the first `at` bytes and returns the rest. `None` if it is shorter than that.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        let len = self.0.len.checked_sub(at)?;
        let (offset, capacity) = (self.0.offset + at, self.0.capacity - at);
        (self.0.len, self.0.capacity) = (at, at);
        Some(Self(Box::new(Extent { region: Arc::clone(&self.0.region), offset, len, capacity })))
    }

    /// Makes it read-only, so that any number of sends can use it at once.
    pub fn share(self) -> SharedBuf {
        SharedBuf { range: 0..self.0.len, whole: Arc::new(self) }
    }

    /// The length, without the reference to the bytes that `len` would make.
    pub(crate) fn size(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.0.region.start().wrapping_add(self.0.offset)
    }

    /// # Safety
    /// As for [`Iov::new`].
    #[inline]
    pub(crate) unsafe fn iov(&self, domain: &Domain) -> Iov {
        // SAFETY: by the caller.
        unsafe { Iov::new(self.start(), self.0.len, self.0.region.desc(domain)) }
    }
}

impl Deref for Buf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised, inside the region, and in no other `Buf`.
        unsafe { slice::from_raw_parts(self.start(), self.0.len) }
    }
}

impl DerefMut for Buf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.0.len) }
    }
}

/// Shows no content: an endpoint prints its buffers while a device may be writing them.
impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buf").field("at", &self.start()).field("len", &self.0.len).finish()
    }
}

/// A read-only range of registered memory: a source. Clones and slices share the bytes.
#[derive(Clone, Debug)]
pub struct SharedBuf {
    whole: Arc<Buf>,
    range: Range<usize>,
}

impl SharedBuf {
    /// A part of it. `None` if `range` is not inside it.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.range.len()).then_some(())?;
        let range = self.range.start + range.start..self.range.start + range.end;
        Some(Self { whole: Arc::clone(&self.whole), range })
    }

    /// See [`Buf::register`].
    pub fn register(&self, domain: &Domain) -> Result<(), Error> {
        self.whole.register(domain)
    }

    /// The whole buffer that was shared, if no other clone or slice of it is left.
    pub fn unshare(self) -> Result<Buf, Self> {
        Arc::try_unwrap(self.whole).map_err(|whole| Self { whole, range: self.range })
    }

    /// The `len` bytes at the address `at`, or none if they are not inside it.
    pub(crate) fn at(&self, at: usize, len: usize) -> Self {
        let start = at.wrapping_sub(self.whole.start().addr() + self.range.start);
        let none = || Self { whole: Arc::clone(&self.whole), range: 0..0 };
        self.slice(start..start.saturating_add(len)).unwrap_or_else(none)
    }

    /// # Safety
    /// As for [`Iov::new`], for an operation that only reads.
    #[inline]
    pub(crate) unsafe fn iov(&self, domain: &Domain) -> Iov {
        let at = self.whole.start().wrapping_add(self.range.start);
        // SAFETY: by the caller.
        unsafe { Iov::new(at, self.range.len(), self.whole.0.region.desc(domain)) }
    }
}

impl Deref for SharedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised and inside the region, and nothing writes it. The rest
        // of the whole may belong to a multi-receive, so no reference must cover that.
        unsafe { slice::from_raw_parts(self.whole.start().add(self.range.start), self.range.len()) }
    }
}
