//! The doorbell, by which a reader finds the rings with packets among those that it does not poll.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use efa_os::ipc::Shareable;

use super::sync::{AtomicU32, AtomicU64, fence};

/// One cache line for each queue pair, written by the peers whose rings it does not poll.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Doorbell {
    /// Ring `i` has bit `i % BITS`.
    pending: AtomicU64,
    asleep: AtomicU32,
    /// Written by the queue pair: the descriptor number of its domain's key table plus one, or 0.
    key_table: AtomicU32,
    /// Written by the queue pair: it wants a packet after each direct read or write.
    counts_accesses: AtomicU32,
}

pub(super) const BITS: usize = u64::BITS as usize;

// SAFETY: `Doorbell` consists of atomic integers. Under loom it is never mapped.
unsafe impl Shareable for Doorbell {}

impl Doorbell {
    /// Signals that the ring with this bit has a packet. Returns whether the reader must be woken.
    ///
    /// This leaves `asleep` set: a peer that cleared it and was killed before waking the reader
    /// would keep all other peers from doing so.
    pub(super) fn ring(&self, bit: u8) -> bool {
        self.pending.fetch_or(1 << (usize::from(bit) % BITS), Release);
        fence(SeqCst);
        self.asleep.load(Relaxed) != 0
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.pending.load(Relaxed) != 0
    }

    /// Returns the pending bits, and clears them.
    pub(super) fn take_pending(&self) -> u64 {
        self.pending.swap(0, Acquire)
    }

    /// Asks to be woken when the doorbell next rings. Returns `false` if a bit is pending already.
    ///
    /// The fence also orders the stores to the rings that the reader has just stopped polling.
    pub(super) fn arm(&self) -> bool {
        self.asleep.store(1, Relaxed);
        fence(SeqCst);
        !self.is_pending()
    }

    pub(super) fn publish_key_table(&self, number: u32) {
        self.key_table.store(number + 1, Release);
    }

    pub(super) fn key_table(&self) -> Option<u32> {
        self.key_table.load(Acquire).checked_sub(1)
    }

    /// Tells peers that this endpoint counts remote accesses, so it needs a packet after each copy.
    pub(super) fn count_accesses(&self) {
        self.counts_accesses.store(1, Release);
    }

    #[inline]
    pub(super) fn counts_accesses(&self) -> bool {
        self.counts_accesses.load(Acquire) != 0
    }

    pub(super) fn disarm(&self) {
        self.asleep.store(0, Relaxed);
    }
}
