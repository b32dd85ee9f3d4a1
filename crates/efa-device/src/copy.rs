//! Copies between a caller's memory and a packet, tuned for the two sizes at which it matters.

use std::ptr;

const LINE: usize = 64;
/// From this length, a packet is likely to be one of a stream.
const STREAM: usize = 8192;
/// How far ahead of a stream its memory is asked for. The hardware stops at each page boundary.
const AHEAD: usize = 2048;

/// `memcpy`, where `callers` is whichever of `from` and `to` is not the packet.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize, callers: *const u8) {
    // SAFETY: by the caller; the two halves of a short copy lie within `len`.
    unsafe {
        if (8..=16).contains(&len) {
            ptr::copy_nonoverlapping(from, to, 8);
            ptr::copy_nonoverlapping(from.add(len - 8), to.add(len - 8), 8);
        } else if len < STREAM {
            ptr::copy_nonoverlapping(from, to, len);
        } else {
            copy_stream(from, to, len, callers);
        }
    }
}

/// The next packet of a stream goes on where this one ends, which `memcpy` cannot know. Only the
/// caller's side is fetched ahead: beyond the packet lie lines that the peer is working on.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(never)]
unsafe fn copy_stream(from: *const u8, to: *mut u8, len: usize, callers: *const u8) {
    let whole = len - len % LINE;
    // SAFETY: by the caller.
    unsafe {
        for at in (0..whole).step_by(LINE) {
            prefetch(callers.wrapping_add(at + AHEAD));
            ptr::copy_nonoverlapping(from.add(at), to.add(at), LINE);
        }
        ptr::copy_nonoverlapping(from.add(whole), to.add(whole), len - whole);
    }
}

/// Starts to bring a cache line near.
#[inline(always)]
fn prefetch(_at: *const u8) {
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_at.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}
