//! Where an initiator announces the access that it is making.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use efa_os::process::ProcessId;

/// Beside a thread's id: its access is a restartable sequence, and not a system call.
pub(in crate::shm) const RESTARTABLE: u32 = 1 << 31;

/// One connection's place in a key table.
#[derive(Debug)]
#[repr(C, align(64))]
pub(in crate::shm) struct CopySlot {
    /// The initiator's [`ProcessId`], or 0 while the slot is free.
    initiator: AtomicU64,
    /// The serial of the entry that is being accessed, or 0.
    serial: AtomicU64,
    /// An address and a length, which the initiator's system call reads from here. The owner clears
    /// the length, so it need not wait for an initiator that was stopped before that call.
    pub(in crate::shm) range: [AtomicUsize; 2],
    thread: AtomicU32,
}

impl CopySlot {
    pub(super) fn claim(&self, initiator: ProcessId) -> bool {
        self.initiator.load(Relaxed) == 0
            && self.initiator.compare_exchange(0, initiator.0, SeqCst, Relaxed).is_ok()
    }

    pub(in crate::shm) fn free(&self) {
        self.initiator.store(0, Release);
    }

    /// Announces an access by `thread`, which must test the entry's serial only after this.
    #[inline(always)]
    pub(in crate::shm) fn begin(&self, serial: u64, thread: u32) {
        self.thread.store(thread, Relaxed);
        self.serial.store(serial, SeqCst);
    }

    #[inline(always)]
    pub(in crate::shm) fn end(&self) {
        self.serial.store(0, Release);
    }

    /// Frees the slot if its process has exited.
    pub(super) fn free_if_abandoned(&self) {
        let initiator = self.initiator.load(SeqCst);
        if initiator != 0 && ProcessId(initiator).has_exited() {
            _ = self.initiator.compare_exchange(initiator, 0, SeqCst, Relaxed);
        }
    }

    /// Blocks until this slot can move no more bytes under `serial`, which has left the table.
    pub(super) fn wait_for_copy(&self, serial: u64) {
        const YIELDS: u32 = 100;
        for round in 0.. {
            let (is_for_key, initiator) =
                (self.serial.load(SeqCst) == serial, ProcessId(self.initiator.load(SeqCst)));
            if !is_for_key || initiator.0 == 0 {
                return;
            }
            self.range[1].store(0, SeqCst);
            if round < YIELDS {
                std::thread::yield_now();
                continue;
            }
            let thread = self.thread.load(SeqCst);
            let is_harmless = match thread & !RESTARTABLE {
                id if id != thread => !initiator.is_runnable(id),
                id => initiator.is_blocked(id) || initiator.has_ended(id),
            };
            if is_harmless {
                return;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
