//! Hints to the processor's caches, and stores that pass them by. They do something on x86-64 only.

#[cfg(target_arch = "x86_64")]
use std::arch::{asm, x86_64 as x86};

pub(crate) const LINE: usize = 64;

/// Whether this is one of AMD's processors, whose cores come in groups that share no cache.
#[inline]
pub(crate) fn has_core_groups() -> bool {
    cfg_select! {
        // No other maker has it.
        target_arch = "x86_64" => is_x86_feature_detected!("sse4a"),
        _ => false,
    }
}

/// Starts to bring a cache line near.
#[inline(always)]
pub(crate) fn prefetch(_at: *const u8) {
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        x86::_mm_prefetch(_at.cast(), x86::_MM_HINT_T0);
    }
}

/// The same, and takes it from the other cores' caches, as a store would.
#[inline(always)]
pub(crate) fn prefetch_to_write(_at: *const u8) {
    // SAFETY: as for `prefetch`. A processor that lacks the instruction skips it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("prefetchw [{}]", in(reg) _at, options(nostack, readonly, preserves_flags));
    }
}

/// Runs `load`, and says how many ticks of the time-stamp counter that took.
#[inline(always)]
pub(crate) fn timed<T>(load: impl FnOnce() -> T) -> (T, u64) {
    let now = || {
        cfg_select! {
            // SAFETY: every x86-64 processor has both, and they touch no memory.
            target_arch = "x86_64" => unsafe {
                x86::_mm_lfence();
                let ticks = x86::_rdtsc();
                x86::_mm_lfence();
                ticks
            },
            _ => 0_u64,
        }
    };
    let start = now();
    (load(), now().wrapping_sub(start))
}

/// Copies `count` lines to memory, leaving them in no cache, and reads `ahead` bytes ahead.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `to` is the start of a line.
#[inline(always)]
pub(crate) unsafe fn store_lines(from: *const u8, to: *mut u8, count: usize, ahead: usize) {
    // SAFETY: by the caller. The fence orders these stores before all later ones.
    unsafe {
        for line in (0..count).map(|index| index * LINE) {
            prefetch(from.wrapping_add(line + ahead));
            #[cfg(target_arch = "x86_64")]
            for at in [line, line + 16, line + 32, line + 48] {
                x86::_mm_stream_si128(to.add(at).cast(), x86::_mm_loadu_si128(from.add(at).cast()));
            }
            #[cfg(not(target_arch = "x86_64"))]
            std::ptr::copy_nonoverlapping(from.add(line), to.add(line), LINE);
        }
        #[cfg(target_arch = "x86_64")]
        x86::_mm_sfence();
    }
}
