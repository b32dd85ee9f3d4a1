//! Prefetching, and long copies that are tuned for the processor's caches. Only x86-64 is tuned.

#[cfg(target_arch = "x86_64")]
use std::arch::{asm, x86_64 as x86};
use std::ptr;

/// The size of a cache line.
pub(crate) const LINE: usize = 64;
/// From this length on, a packet is likely to be one of a stream.
pub(crate) const STREAM_FROM: usize = 8192;
/// Below this length, the fence in [`copy_non_temporal`] costs more than the copy saves.
pub(crate) const NON_TEMPORAL_FROM: usize = 2048;
/// How far ahead of a long copy to prefetch. The hardware's prefetcher stops at each page boundary.
const AHEAD: usize = 2048;

/// Returns whether this is one of AMD's processors, whose cores come in groups that share no cache.
#[inline]
pub(crate) fn has_core_groups() -> bool {
    cfg_select! {
        // Only AMD has SSE4a.
        target_arch = "x86_64" => is_x86_feature_detected!("sse4a"),
        _ => false,
    }
}

/// Prefetches a cache line for reading.
#[inline]
pub(crate) fn prefetch(_at: *const u8) {
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        x86::_mm_prefetch(_at.cast(), x86::_MM_HINT_T0);
    }
}

/// Prefetches a cache line for writing, which takes it from the other cores' caches.
#[inline]
pub(crate) fn prefetch_to_write(_at: *const u8) {
    // SAFETY: `prefetchw` changes no memory and never faults. A processor that lacks it skips it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("prefetchw [{}]", in(reg) _at, options(nostack, readonly, preserves_flags));
    }
}

/// Runs `load`, and returns its result with the ticks of the time-stamp counter that it took.
#[inline(always)]
pub(crate) fn timed<T>(load: impl FnOnce() -> T) -> (T, u64) {
    let now = || {
        cfg_select! {
            // SAFETY: every x86-64 processor has `lfence` and `rdtsc`, and they touch no memory.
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

/// Copies a long packet, and prefetches the application's buffer `user` for the next packet of the
/// stream. The packet's side is not prefetched: the peer is working on the lines beyond it.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the two do not overlap.
#[inline(never)]
pub(crate) unsafe fn copy_stream(from: *const u8, to: *mut u8, len: usize, user: *const u8) {
    let whole = len - len % LINE;
    with_wide_stores(
        #[inline(always)]
        || {
            // SAFETY: every offset is within the `len` bytes that the caller provides.
            unsafe {
                for at in (0..whole).step_by(LINE) {
                    prefetch(user.wrapping_add(at + AHEAD));
                    ptr::copy_nonoverlapping(from.add(at), to.add(at), LINE);
                }
                ptr::copy_nonoverlapping(from.add(whole), to.add(whole), len - whole);
            }
        },
    );
}

/// Runs `run` with AVX2: a core has few store buffers, so wider stores keep more lines in flight.
#[inline(always)]
fn with_wide_stores(run: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(run: impl FnOnce()) {
            run();
        }
        // SAFETY: the processor was just found to have AVX2.
        return unsafe { with_avx2(run) };
    }
    run();
}

/// Copies with non-temporal stores, for a reader that gets the bytes sooner from memory than from
/// this core's cache.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the two do not overlap.
#[inline(never)]
pub(crate) unsafe fn copy_non_temporal(from: *const u8, to: *mut u8, len: usize) {
    let head = (to.addr().wrapping_neg() % LINE).min(len);
    let tail = len - (len - head) % LINE;
    // SAFETY: every offset is within `len`. Between `head` and `tail` are whole lines of `to`, so
    // the streaming stores are aligned, and the fence orders them before all later stores.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
        let (from, to) = (from.add(head), to.add(head));
        for line in (0..(tail - head) / LINE).map(|index| index * LINE) {
            prefetch(from.wrapping_add(line + AHEAD));
            #[cfg(target_arch = "x86_64")]
            for at in [line, line + 16, line + 32, line + 48] {
                x86::_mm_stream_si128(to.add(at).cast(), x86::_mm_loadu_si128(from.add(at).cast()));
            }
            #[cfg(not(target_arch = "x86_64"))]
            ptr::copy_nonoverlapping(from.add(line), to.add(line), LINE);
        }
        #[cfg(target_arch = "x86_64")]
        x86::_mm_sfence();
    }
}
