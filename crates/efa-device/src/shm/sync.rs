//! The primitives under the ring and the doorbell: those of the standard library, or loom's.

use std::cell::UnsafeCell;
#[cfg(not(loom))]
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::{Reader, Writer};

/// Keeps a value on cache lines of its own: 128 bytes, because x86 fetches lines in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub(super) T);

/// Packet bytes, which the ring's atomics hand from one side to the other.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Bytes<const N: usize> {
    bytes: UnsafeCell<[u8; N]>,
    /// A marker for each cache line, so that loom sees which accesses overlap.
    #[cfg(loom)]
    lines: Vec<loom::cell::UnsafeCell<()>>,
}

// SAFETY: the bytes are reached only through `Reader` and `Writer`, never through a reference.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    /// Returns a reader of `len` bytes from `start`, if they are in bounds.
    #[inline]
    pub(super) fn reader(&self, start: usize, len: usize) -> Option<Reader<'_>> {
        let at = self.locate(start, len)?;
        #[cfg(loom)]
        self.lines[start / 64..(start + len).div_ceil(64)].iter().for_each(|l| l.with(|_| ()));
        // SAFETY: `locate` checked that the range is inside `self`, which the result borrows.
        Some(unsafe { Reader::from_raw(at, len) })
    }

    /// Returns a writer of `len` bytes from `start`, if they are in bounds. Only the ring's writing
    /// side may call this.
    #[inline]
    pub(super) fn writer(&self, start: usize, len: usize) -> Option<Writer<'_>> {
        let at = self.locate(start, len)?;
        #[cfg(loom)]
        self.lines[start / 64..(start + len).div_ceil(64)].iter().for_each(|l| l.with_mut(|_| ()));
        // SAFETY: `locate` checked that the range is inside `self`, and no reference points into
        // it.
        Some(unsafe { Writer::from_raw(at, len) })
    }

    #[inline]
    fn locate(&self, start: usize, len: usize) -> Option<*mut u8> {
        (len <= N && start <= N - len).then(|| self.bytes.get().cast::<u8>().wrapping_add(start))
    }
}

#[cfg(loom)]
impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        let lines = (0..N.div_ceil(64)).map(|_| loom::cell::UnsafeCell::new(())).collect();
        Self { bytes: UnsafeCell::new([0; N]), lines }
    }
}
