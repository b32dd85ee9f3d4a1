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
    /// Written by the queue pair: twice the number of its sleeps, plus one while it is armed.
    sleep: AtomicU64,
    /// A peer has ended a ring to or from the queue pair.
    has_ended_ring: AtomicU32,
    /// Written by the queue pair: the descriptor number of its domain's key table plus one, or 0.
    key_table: AtomicU32,
    /// Written by the queue pair: it wants a packet after each direct read or write.
    counts_accesses: AtomicU32,
}

pub(super) const BITS: usize = u64::BITS as usize;

// SAFETY: `Doorbell` consists of atomic integers. Under loom it is never mapped.
unsafe impl Shareable for Doorbell {}

impl Doorbell {
    /// Signals that the ring with this bit has a packet. If the reader must be woken, this returns
    /// a number for its present sleep, which a writer needs to end only once.
    ///
    /// This leaves `sleep` as it is: a peer that cleared it and was killed before waking the reader
    /// would keep all other peers from doing so.
    pub(super) fn ring(&self, bit: u8) -> Option<u64> {
        self.pending.fetch_or(1 << (usize::from(bit) % BITS), Release);
        fence(SeqCst);
        Some(self.sleep.load(Relaxed)).filter(|sleep| sleep & 1 != 0)
    }

    /// Asks the queue pair to look for rings that have ended. A wake-up must follow.
    pub(super) fn announce_end(&self) {
        self.has_ended_ring.swap(1, Release);
    }

    /// Whether an end has been announced since the last call.
    pub(super) fn take_end(&self) -> bool {
        self.has_ended_ring.load(Relaxed) != 0 && self.has_ended_ring.swap(0, Acquire) != 0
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
        self.sleep.store(self.sleep.load(Relaxed).wrapping_add(2) | 1, Relaxed);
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
        self.sleep.store(self.sleep.load(Relaxed) & !1, Relaxed);
    }
}
