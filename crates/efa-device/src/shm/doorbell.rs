//! How a reader finds, among many idle rings, the ones with packets.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use efa_os::ipc::Shareable;

use super::sync::{AtomicU32, AtomicU64, fence};

/// One cache line per queue pair, written by all its idle peers.
#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Doorbell {
    /// Ring `i` has button `i % BUTTONS`.
    pressed: AtomicU64,
    asleep: AtomicU32,
    /// Written by the queue pair: the number of its domain's key table plus one, or 0.
    key_table: AtomicU32,
    /// Written by the queue pair: it wants a packet after each direct read or write.
    counts_accesses: AtomicU32,
}

pub(super) const BUTTONS: usize = u64::BITS as usize;

// SAFETY: it is made of atomic integers. Under loom it is never mapped.
unsafe impl Shareable for Doorbell {}

impl Doorbell {
    /// Says that a ring has a packet. Returns whether the reader must be woken.
    ///
    /// It leaves `asleep` set: a peer that cleared it and was killed before it could wake the
    /// reader would keep all the others from doing so.
    pub(super) fn press(&self, button: u8) -> bool {
        self.pressed.fetch_or(1 << (usize::from(button) % BUTTONS), Release);
        fence(SeqCst);
        self.asleep.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(super) fn is_pressed(&self) -> bool {
        self.pressed.load(Relaxed) != 0
    }

    /// Takes the set of pressed buttons.
    pub(super) fn answer(&self) -> u64 {
        self.pressed.swap(0, Acquire)
    }

    /// Asks to be woken by the next press. `false` if there has been one.
    ///
    /// Its fence also serves the rings that the reader has just stopped watching.
    pub(super) fn arm(&self) -> bool {
        self.asleep.store(1, Relaxed);
        fence(SeqCst);
        !self.is_pressed()
    }

    pub(super) fn publish_key_table(&self, number: u32) {
        self.key_table.store(number + 1, Release);
    }

    pub(super) fn key_table(&self) -> Option<u32> {
        self.key_table.load(Acquire).checked_sub(1)
    }

    pub(super) fn count_accesses(&self) {
        self.counts_accesses.store(1, Release);
    }

    pub(super) fn counts_accesses(&self) -> bool {
        self.counts_accesses.load(Acquire) != 0
    }

    pub(super) fn disarm(&self) {
        self.asleep.store(0, Relaxed);
    }
}
