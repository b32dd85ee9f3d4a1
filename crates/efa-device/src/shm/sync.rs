//! The primitives under the ring and the doorbell: the real ones, or loom's.

use std::cell::UnsafeCell;
#[cfg(not(loom))]
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[cfg(loom)]
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::{Reader, Writer};

/// Keeps a value on cache lines of its own. 128, because x86 fetches lines in pairs.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub(super) struct Alone<T>(pub(super) T);

/// Packet bytes, which the ring's atomics hand from one side to the other.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Bytes<const N: usize> {
    bytes: UnsafeCell<[u8; N]>,
    /// One for each cache line, so that loom sees which accesses overlap.
    #[cfg(loom)]
    lines: Vec<loom::cell::UnsafeCell<()>>,
}

// SAFETY: the bytes are reached only through `Reader` and `Writer`, never through a reference.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    /// Lends `len` bytes from `start`, if they exist.
    #[inline(always)]
    pub(super) fn reader(&self, start: usize, len: usize) -> Option<Reader<'_>> {
        let at = self.locate(start, len)?;
        #[cfg(loom)]
        self.lines[start / 64..(start + len).div_ceil(64)].iter().for_each(|l| l.with(|_| ()));
        // SAFETY: the range is inside `self`.
        Some(unsafe { Reader::from_raw(at, len) })
    }

    /// Lends `len` bytes from `start` to the ring's one writer, if they exist.
    #[inline(always)]
    pub(super) fn writer(&self, start: usize, len: usize) -> Option<Writer<'_>> {
        let at = self.locate(start, len)?;
        #[cfg(loom)]
        self.lines[start / 64..(start + len).div_ceil(64)].iter().for_each(|l| l.with_mut(|_| ()));
        // SAFETY: the range is inside `self`, which no reference looks into.
        Some(unsafe { Writer::from_raw(at, len) })
    }

    #[inline(always)]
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
