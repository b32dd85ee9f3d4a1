//! Owned ranges of registered memory.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::{fmt, slice};

use super::buf_region::BufRegion;
use crate::{Domain, Error, Iov};

/// An exclusively owned range of registered memory, which operations can read or write.
///
/// Registering is slow, so make one large buffer and [split](Self::split_off) it, and use each
/// piece again when its completion hands it back.
pub struct Buf(Box<Extent>);

/// The fields of a [`Buf`], boxed so that it passes to an endpoint and back in one register.
struct Extent {
    region: Arc<BufRegion>,
    offset: usize,
    len: usize,
    capacity: usize,
}

impl Buf {
    /// Allocates and registers `len` zero bytes.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], or the device cannot register the memory.
    pub fn new(domain: &Domain, len: usize) -> Result<Self, Error> {
        let region = Arc::new(BufRegion::construct(domain, len)?);
        Ok(Self(Box::new(Extent { region, offset: 0, len, capacity: len })))
    }

    /// Allocates and registers a copy of `bytes`.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], or the device cannot register the memory.
    pub fn copy_of(domain: &Domain, bytes: &[u8]) -> Result<Self, Error> {
        let mut buf = Self::new(domain, bytes.len())?;
        buf.copy_from_slice(bytes);
        Ok(buf)
    }

    /// Registers the whole allocation with another domain, where it is otherwise slower to use.
    ///
    /// # Errors
    /// The device cannot register the memory.
    pub fn register(&self, domain: &Domain) -> Result<(), Error> {
        self.0.region.register(domain)
    }

    /// Returns the greatest length that [`set_len`](Self::set_len) accepts.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Sets how many bytes a send takes or a receive may fill. The contents do not change.
    ///
    /// # Errors
    /// [`Error::TooLong`] if `len` exceeds the capacity.
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        if len > self.0.capacity {
            return Err(Error::TooLong { len, limit: self.0.capacity });
        }
        self.0.len = len;
        Ok(())
    }

    /// Keeps the first `at` bytes and returns the rest, or `None` if `at` exceeds the length.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        let len = self.0.len.checked_sub(at)?;
        let (offset, capacity) = (self.0.offset + at, self.0.capacity - at);
        (self.0.len, self.0.capacity) = (at, at);
        Some(Self(Box::new(Extent { region: Arc::clone(&self.0.region), offset, len, capacity })))
    }

    /// Makes the buffer read-only, so that any number of sends can use it at once.
    pub fn share(self) -> SharedBuf {
        SharedBuf { range: 0..self.0.len, whole: Arc::new(self) }
    }

    /// Moves the bytes to memory that peers can map, if no other buffer shares their allocation.
    pub(crate) fn make_mappable(&mut self) {
        let (from, capacity) = (self.start(), self.0.capacity);
        let only = Arc::get_mut(&mut self.0.region);
        if let Some(region) = only.and_then(|region| region.mappable_replacement(capacity)) {
            // SAFETY: both ranges have `capacity` bytes, and only this buffer reaches either.
            unsafe { from.copy_to_nonoverlapping(region.start(), capacity) };
            (self.0.region, self.0.offset) = (Arc::new(region), 0);
        }
    }

    /// Returns the length without creating a reference to the bytes, as `len` would.
    pub(crate) fn size(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.0.region.start().wrapping_add(self.0.offset)
    }

    /// # Safety
    /// The buffer outlives each operation on the result, and is not otherwise used meanwhile.
    #[inline]
    pub(crate) unsafe fn iov(&self, domain: &Domain) -> Iov {
        // SAFETY: the caller keeps the buffer, and so the mapping, and does not otherwise use it.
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
        // SAFETY: the range is initialised and in no other `Buf`, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.start(), self.0.len) }
    }
}

impl AsMut<[u8]> for Buf {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Omits the contents: an endpoint prints its buffers while a device may be writing them.
impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buf").field("at", &self.start()).field("len", &self.0.len).finish()
    }
}

/// A read-only range of registered memory, to send or write from. Clones and slices share it.
#[derive(Clone, Debug)]
pub struct SharedBuf {
    whole: Arc<Buf>,
    range: Range<usize>,
}

impl SharedBuf {
    /// Returns a subrange, or `None` if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.range.len()).then_some(())?;
        let range = self.range.start + range.start..self.range.start + range.end;
        Some(Self { whole: Arc::clone(&self.whole), range })
    }

    /// Registers the whole allocation with another domain, where it is otherwise slower to use.
    ///
    /// # Errors
    /// The device cannot register the memory.
    pub fn register(&self, domain: &Domain) -> Result<(), Error> {
        self.whole.register(domain)
    }

    /// Returns the whole buffer that was shared.
    ///
    /// # Errors
    /// Returns `self` if another clone or slice of the buffer exists.
    pub fn unshare(self) -> Result<Buf, Self> {
        Arc::try_unwrap(self.whole).map_err(|whole| Self { whole, range: self.range })
    }

    /// Returns the `len` bytes at the address `at`, or an empty slice if they are out of bounds.
    pub(crate) fn at(&self, at: usize, len: usize) -> Self {
        let start = at.wrapping_sub(self.whole.start().addr() + self.range.start);
        let none = || Self { whole: Arc::clone(&self.whole), range: 0..0 };
        self.slice(start..start.saturating_add(len)).unwrap_or_else(none)
    }

    /// # Safety
    /// The buffer outlives each operation on the result, and those only read it.
    #[inline]
    pub(crate) unsafe fn iov(&self, domain: &Domain) -> Iov {
        let at = self.whole.start().wrapping_add(self.range.start);
        // SAFETY: the caller keeps the buffer alive, and nothing writes a shared range.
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
