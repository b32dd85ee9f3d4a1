//! Cursors over packet memory that a device lends.
//!
//! That memory may be a ring which another process can change at any moment, so it is never a
//! slice. A [`Reader`] fetches each header field exactly once, which leaves a hostile writer no gap
//! between a check and a use; all it can spoil is its own payload.

use std::marker::PhantomData;

use crate::copy::{TO_MEMORY_FROM, copy, copy_shared, copy_to_memory};

/// The unread part of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    at: *const u8,
    len: usize,
    lent: PhantomData<&'a [u8]>,
}

/// Lets a volatile read of an unaligned integer be one load.
#[repr(C, packed)]
struct Unaligned<T>(T);

macro_rules! integer_reads {
    ($($int:ident)*) => {$(
        /// Takes a little-endian integer.
        #[inline]
        pub fn $int(&mut self) -> Option<$int> {
            let field = self.take(size_of::<$int>())?;
            // SAFETY: `field` covers the integer, and any bytes are a valid one.
            Some($int::from_le(unsafe { field.at.cast::<Unaligned<$int>>().read_volatile() }.0))
        }
    )*};
}

impl<'a> Reader<'a> {
    /// # Safety
    /// `len` initialised bytes at `at` stay mapped and readable for `'a`.
    #[inline]
    pub unsafe fn from_raw(at: *const u8, len: usize) -> Self {
        Self { at, len, lent: PhantomData }
    }

    /// Returns the address of the next byte, for a copy that a GPU driver makes.
    pub fn as_ptr(&self) -> *const u8 {
        self.at
    }

    /// How many bytes are left.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no bytes are left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Splits off the next `len` bytes, if there are that many.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Self> {
        self.len = self.len.checked_sub(len)?;
        let taken = Self { len, ..*self };
        self.at = self.at.wrapping_add(len);
        Some(taken)
    }

    /// Splits off the next `len` bytes, or all that are left.
    #[inline]
    pub fn take_at_most(&mut self, len: usize) -> Self {
        self.take(len.min(self.len)).unwrap_or(*self)
    }

    integer_reads!(u16 u32 u64);

    /// Takes `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let field = self.take(N)?;
        // SAFETY: `field` covers `N` bytes, and a byte array has no alignment.
        Some(unsafe { field.at.cast::<[u8; N]>().read_volatile() })
    }

    /// Copies all that is left to `to`.
    ///
    /// # Safety
    /// `to` is writable for [`len`](Self::len) bytes, none of which are the packet's.
    #[inline(always)]
    pub unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: the source by this type's invariant, the rest by the caller.
        unsafe { copy(self.at, to, self.len, to) }
    }

    /// Copies all that is left to memory that peers may read or write at the same time.
    ///
    /// # Safety
    /// As for [`copy_to`](Self::copy_to), and no reference covers those bytes.
    #[inline]
    pub unsafe fn copy_to_shared(self, to: *mut u8) {
        // SAFETY: the source by this type's invariant, the rest by the caller.
        unsafe { copy_shared(self.at, to, self.len) }
    }

    /// Appends all that is left to `to`.
    #[inline]
    pub fn append_to(self, to: &mut Vec<u8>) {
        to.reserve(self.len);
        // SAFETY: the spare capacity was just reserved, and is filled before it is counted.
        unsafe {
            self.copy_to(to.as_mut_ptr().add(to.len()));
            to.set_len(to.len() + self.len);
        }
    }

    /// Copies all that is left.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}

impl Default for Reader<'_> {
    #[inline]
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl<'a> From<&'a [u8]> for Reader<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: a slice is initialised and outlives `'a`.
        unsafe { Self::from_raw(bytes.as_ptr(), bytes.len()) }
    }
}

/// The unwritten part of a packet. Writing past its end is a bug in the caller, and panics.
#[derive(Debug)]
pub struct Writer<'a> {
    at: *mut u8,
    len: usize,
    /// A long payload is to bypass the cache.
    pub(crate) is_for_memory: bool,
    lent: PhantomData<&'a mut [u8]>,
}

impl Writer<'_> {
    /// # Safety
    /// `len` bytes at `at` stay writable while the writer lives, and no reference covers them.
    #[inline]
    pub unsafe fn from_raw(at: *mut u8, len: usize) -> Self {
        Self { at, len, is_for_memory: false, lent: PhantomData }
    }

    /// How many bytes are still to be written.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.len
    }

    #[inline]
    fn advance(&mut self, len: usize) -> *mut u8 {
        self.len = self.len.checked_sub(len).expect("a packet is as long as was announced");
        let at = self.at;
        self.at = at.wrapping_add(len);
        at
    }

    /// Splits off the next `len` bytes, for something else to write.
    #[inline]
    pub fn take(&mut self, len: usize) -> Self {
        Self { at: self.advance(len), len, ..*self }
    }

    /// Returns the address of the next byte, for a copy that a GPU driver makes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.at
    }

    /// Writes a header field.
    #[inline]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        // SAFETY: `advance` checked that there is room.
        unsafe { self.advance(N).cast::<[u8; N]>().write(bytes) }
    }

    /// Writes `len` bytes from memory that peers may write at the same time.
    ///
    /// # Safety
    /// They are readable at `from`.
    #[inline]
    pub unsafe fn put_shared(&mut self, from: *const u8, len: usize) {
        // SAFETY: `advance` checked that there is room, and nothing reads what a writer covers.
        unsafe { copy_shared(from, self.advance(len), len) }
    }

    /// Writes all that is left of `bytes`.
    #[inline(always)]
    pub fn put_all<'b>(&mut self, bytes: impl Into<Reader<'b>>) {
        let Reader { at: from, len, .. } = bytes.into();
        let to = self.advance(len);
        // SAFETY: `advance` checked that there is room, and nothing reads what a writer covers.
        unsafe {
            if len >= TO_MEMORY_FROM && self.is_for_memory {
                copy_to_memory(from, to, len);
            } else {
                copy(from, to, len, from);
            }
        }
    }
}

impl<'a> From<&'a mut [u8]> for Writer<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::from_raw(bytes.as_mut_ptr(), bytes.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_exactly() {
        let source: Vec<u8> = (1..=251).cycle().take(8400).collect();
        for len in (0..=70).chain(8180..=source.len()) {
            let mut copied = vec![0; len + 2];
            Writer::from(&mut copied[1..]).put_all(&source[..len]);
            assert_eq!(copied[1..=len], source[..len]);
            assert_eq!((copied[0], copied[len + 1]), (0, 0));
        }
    }

    #[test]
    fn a_copy_past_the_cache_is_exact_at_every_alignment() {
        let source: Vec<u8> = (1..=251).cycle().take(TO_MEMORY_FROM + 130).collect();
        for (start, skipped) in
            (1..=64).flat_map(|start| (0..130).map(move |skipped| (start, skipped)))
        {
            let (source, mut copied) = (&source[skipped..], vec![0; source.len() + 65]);
            Writer { is_for_memory: true, ..Writer::from(&mut copied[start..]) }.put_all(source);
            assert_eq!(copied[start..][..source.len()], *source);
            assert_eq!((copied[start - 1], copied[start + source.len()]), (0, 0));
        }
    }

    #[test]
    fn a_short_read_takes_nothing() {
        let mut reader = Reader::from(&[1, 0, 0, 0, 2, 0][..]);
        assert_eq!((reader.u64(), reader.u32(), reader.u32()), (None, Some(1), None));
        assert_eq!(reader.take_at_most(9).to_vec(), [2, 0]);
        assert!(reader.is_empty());
    }
}
