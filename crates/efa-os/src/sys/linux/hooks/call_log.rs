//! A ring of the latest system calls that may have changed which pages back an address.
//!
//! The trampoline in [`arch`](super::arch) logs each call after the kernel returns, and before the
//! caller continues. Another thread can be given the addresses in between, but then its own call is
//! logged before it uses them. Writers never wait, so they may run in a signal handler.

use std::ffi::c_long;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sys::linux::maps::pages_of;
use crate::sys::linux::unmap_log::EVERYTHING;

pub(super) const CAPACITY: u64 = 2048;
/// Greater than the number of every system call that is logged.
pub(super) const NUMBERS: usize = 512;

const LOGGED: u8 = 1;
/// The call is logged, and its third argument may have `PROT_EXEC`.
pub(super) const PROTECTS: u8 = 3;

/// What the trampoline does with each system call, by number.
pub(super) static g_actions: [u8; NUMBERS] = {
    let mut all = [0; NUMBERS];
    all[libc::SYS_munmap as usize] = LOGGED;
    all[libc::SYS_mremap as usize] = LOGGED;
    all[libc::SYS_madvise as usize] = LOGGED;
    all[libc::SYS_process_madvise as usize] = LOGGED;
    all[libc::SYS_brk as usize] = LOGGED;
    all[libc::SYS_shmat as usize] = LOGGED;
    all[libc::SYS_mmap as usize] = PROTECTS;
    all[libc::SYS_mprotect as usize] = PROTECTS;
    all[libc::SYS_pkey_mprotect as usize] = PROTECTS;
    all
};

pub(super) static g_log: CallLog = CallLog {
    begun: AtomicU64::new(0),
    ended: AtomicU64::new(0),
    code_changes: AtomicU64::new(0),
    slots: [const { Slot([const { AtomicUsize::new(0) }; 5]) }; CAPACITY as usize],
};

/// The highest program break seen while memory was monitored.
static g_heap_end: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
pub(super) struct CallLog {
    /// A writer takes its slot from this counter, fills the slot, and then increments `ended`.
    pub(super) begun: AtomicU64,
    pub(super) ended: AtomicU64,
    pub(super) code_changes: AtomicU64,
    pub(super) slots: [Slot; CAPACITY as usize],
}

/// A call's number, its first three arguments and its result.
#[repr(C, align(64))]
pub(super) struct Slot([AtomicUsize; 5]);

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) number: c_long,
    pub(super) arguments: [usize; 3],
    pub(super) result: usize,
}

pub(super) fn is_logged(number: usize) -> bool {
    g_actions.get(number).is_some_and(|&action| action != 0)
}

pub(super) fn code_changes() -> u64 {
    g_log.code_changes.load(SeqCst)
}

/// Ends all writes in progress, in a forked child, which lacks the threads that made them.
pub(super) fn forget_writers() {
    g_log.ended.store(g_log.begun.load(SeqCst), SeqCst);
}

/// Records the program break. `brk` returns only the new break, so this must be called before heap
/// memory is monitored.
pub(in crate::sys::linux) fn record_heap_end() {
    // SAFETY: `brk(0)` changes nothing, and returns the current break.
    g_heap_end.fetch_max(unsafe { libc::syscall(libc::SYS_brk, 0_usize) } as usize, SeqCst);
}

/// Returns how many calls were logged, or `None` while one is being written.
pub(super) fn count() -> Option<u64> {
    // Writing takes a few instructions, unless the writer was preempted.
    (0..100).find_map(|_| Some(g_log.ended.load(SeqCst)).filter(|&n| n == g_log.begun.load(SeqCst)))
}

/// Visits the calls with these numbers. Returns `false` if some have been overwritten.
pub(super) fn read(numbers: Range<u64>, mut visit: impl FnMut(Call)) -> bool {
    numbers.into_iter().all(|index| {
        let words = g_log.slots[(index % CAPACITY) as usize].0.each_ref();
        let [number, arguments @ .., result] = words.map(|word| word.load(SeqCst));
        let is_intact = g_log.begun.load(SeqCst) <= index + CAPACITY;
        is_intact.then(|| visit(Call { number: number as c_long, arguments, result })).is_some()
    })
}

/// Reports every range that has lost its pages since `cursor`, and perhaps more.
pub(in crate::sys::linux) fn drain(cursor: &mut u64, mut report: impl FnMut(Range<usize>)) {
    let numbers = count().map(|count| std::mem::replace(cursor, count)..count);
    if !numbers.is_some_and(|numbers| read(numbers, |call| call.changes(&mut report))) {
        report(EVERYTHING);
    }
}

impl Call {
    fn changes(self, mut report: impl FnMut(Range<usize>)) {
        let (page, [first, second, third]) = (rustix::param::page_size(), self.arguments);
        let mut changed = |at: usize, len| {
            let pages = pages_of(&(at..at.saturating_add(len)), page);
            (len > 0).then(|| report(pages));
        };
        // A failed call returns an address at the very top, where no memory is mapped.
        match self.number {
            libc::SYS_munmap => changed(first, second),
            libc::SYS_madvise if !keeps_pages(third as i32) => changed(first, second),
            libc::SYS_mmap => changed(self.result, second),
            libc::SYS_mremap => {
                changed(first, second);
                changed(self.result, third);
            }
            libc::SYS_brk => {
                let start = self.result.next_multiple_of(page);
                changed(start, g_heap_end.load(SeqCst).saturating_sub(start));
            }
            // The arguments do not say how far these reach.
            libc::SYS_shmat => changed(self.result, usize::MAX),
            libc::SYS_process_madvise => changed(0, usize::MAX),
            _ => {}
        }
    }
}

/// Advice that Linux adds later counts as discarding.
fn keeps_pages(advice: i32) -> bool {
    matches!(advice, ..libc::MADV_DONTNEED | libc::MADV_DONTFORK..=libc::MADV_POPULATE_WRITE)
}
