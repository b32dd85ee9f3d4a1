//! The payload of a request: cursors over a device's packet buffer, and registered local memory.
//!
//! A packet buffer may be in a ring that another process can change at any moment, so it is never
//! a slice. A [`Reader`] loads each header field exactly once, which leaves a hostile writer no gap
//! between a check and a use. Such a writer can corrupt only its own payload.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use crate::cache::{NON_TEMPORAL_FROM, STREAM_FROM, copy_non_temporal, copy_stream};
use crate::{Fault, PostError};

/// The unread part of a packet.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    at: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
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
    /// Returns a reader of the `len` bytes at `at`.
    ///
    /// # Safety
    /// `len` initialised bytes at `at` stay mapped and readable for `'a`.
    #[inline]
    pub unsafe fn from_raw(at: *const u8, len: usize) -> Self {
        Self { at, len, borrow: PhantomData }
    }

    /// Returns the address of the next byte, for a copy that a GPU driver makes.
    pub fn as_ptr(&self) -> *const u8 {
        self.at
    }

    /// Returns how many bytes are left.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether no bytes are left.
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
    #[inline]
    pub unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: `from_raw` makes the source readable, and the caller makes `to` writable and
        // separate.
        unsafe { copy(self.at, to, self.len, to) }
    }

    /// Copies all that is left to memory that peers may read or write at the same time.
    ///
    /// # Safety
    /// `to` is writable for [`len`](Self::len) bytes, which are neither the packet's nor borrowed.
    #[inline]
    pub unsafe fn copy_to_shared(self, to: *mut u8) {
        // SAFETY: `from_raw` makes the source readable, and `to` is writable and under no reference.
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
    /// A long payload is written with non-temporal stores, which bypass the cache.
    pub(crate) is_non_temporal: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl Writer<'_> {
    /// Returns a writer of the `len` bytes at `at`.
    ///
    /// # Safety
    /// `len` bytes at `at` stay writable while the writer lives, and no reference covers them.
    #[inline]
    pub unsafe fn from_raw(at: *mut u8, len: usize) -> Self {
        Self { at, len, is_non_temporal: false, borrow: PhantomData }
    }

    /// Returns how many bytes are still to be written.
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
    /// `len` bytes are readable at `from`.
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
            if len >= NON_TEMPORAL_FROM && self.is_non_temporal {
                copy_non_temporal(from, to, len);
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

/// Describes a packet to post: `Outgoing::new(len).token(7)`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Outgoing {
    /// How many bytes `fill` writes.
    pub len: usize,
    /// How many of the bytes are header, so that the device can align the rest.
    pub header_len: usize,
    /// Registered memory that follows the written bytes, which the device reads by itself.
    pub tail: Option<Sge>,
    /// The value that [`Sink::completed`](crate::Sink::completed) returns.
    pub token: u64,
    /// The caller posts a rejected packet again immediately, so the device may skip its slow path.
    pub will_retry: bool,
}

impl Outgoing {
    /// Describes a packet of `len` bytes, all of which `fill` writes.
    #[inline]
    pub fn new(len: usize) -> Self {
        Self { len, ..Self::default() }
    }
}

crate::setters!(Outgoing {
    header_len: usize,
    tail: Option<Sge>,
    token: u64,
    will_retry: bool,
});

/// The result of a `fill` function, which writes a packet: `()` or `Result<(), Fault>`.
pub trait FillResult {
    /// Returns whether the packet may be posted.
    ///
    /// # Errors
    /// [`PostError::Failed`] with the fault of the `fill` function.
    fn check(self) -> Result<(), PostError>;
}

impl FillResult for () {
    #[inline]
    fn check(self) -> Result<(), PostError> {
        Ok(())
    }
}

impl FillResult for Result<(), Fault> {
    #[inline]
    fn check(self) -> Result<(), PostError> {
        self.map_err(PostError::Failed)
    }
}

/// A scatter/gather element: the local memory of one request. The default has no bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sge {
    addr: usize,
    len: u32,
    lkey: u32,
}

impl Sge {
    /// Describes `len` bytes at `at` that are registered under `lkey`.
    ///
    /// # Safety
    /// From each post that is given the result until its completion, or until its queue pair is
    /// dropped, the range stays mapped and nothing else writes it; if the request is an RDMA read,
    /// nothing else reads it either.
    #[inline]
    pub unsafe fn new(at: *mut u8, len: u32, lkey: u32) -> Self {
        Self { addr: at.expose_provenance(), len, lkey }
    }

    /// Returns the addresses covered.
    #[inline]
    pub fn range(&self) -> std::ops::Range<usize> {
        self.addr..self.addr.saturating_add(self.len as usize)
    }

    /// Returns the first address.
    #[inline]
    pub fn addr(&self) -> usize {
        self.addr
    }

    /// Returns the length in bytes.
    #[inline]
    pub fn size(&self) -> u32 {
        self.len
    }

    /// Returns the [`lkey`](crate::Registration::lkey) of a registration that covers the range.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.lkey
    }
}

/// Copies between a packet and the application's buffer `user`, which is `from` or `to`.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the two do not overlap.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize, user: *const u8) {
    // SAFETY: every copy, and both halves of a short one, stay within the caller's `len` bytes.
    unsafe {
        if (8..=16).contains(&len) {
            ptr::copy_nonoverlapping(from, to, 8);
            ptr::copy_nonoverlapping(from.add(len - 8), to.add(len - 8), 8);
        } else if (17..=32).contains(&len) {
            ptr::copy_nonoverlapping(from, to, 16);
            ptr::copy_nonoverlapping(from.add(len - 16), to.add(len - 16), 16);
        } else if len < STREAM_FROM {
            ptr::copy_nonoverlapping(from, to, len);
        } else {
            copy_stream(from, to, len, user);
        }
    }
}

/// Copies memory that a peer, a device or another thread may read or write at the same time.
///
/// The compiler cannot see what the call does, so it acts as a relaxed atomic access to each byte:
/// it is never left out, and may see or leave any mix of old and new bytes.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the two do not overlap. Whoever
/// else uses them meanwhile does so atomically, or with this function, or from outside the process.
#[inline]
unsafe fn copy_shared(from: *const u8, to: *mut u8, len: usize) {
    type Memcpy = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    unsafe extern "C" {
        fn memcpy(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    }
    static g_memcpy: Memcpy = memcpy;
    if len > 0 {
        fence(Release);
        // SAFETY: the static is initialised, and the ranges are valid and do not overlap.
        unsafe { ptr::read_volatile(&g_memcpy)(to.cast(), from.cast(), len) };
        fence(Acquire);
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
        let source: Vec<u8> = (1..=251).cycle().take(NON_TEMPORAL_FROM + 130).collect();
        for (start, skipped) in
            (1..=64).flat_map(|start| (0..130).map(move |skipped| (start, skipped)))
        {
            let (source, mut copied) = (&source[skipped..], vec![0; source.len() + 65]);
            Writer { is_non_temporal: true, ..Writer::from(&mut copied[start..]) }.put_all(source);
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
