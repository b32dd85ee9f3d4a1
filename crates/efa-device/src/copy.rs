//! Copies between a caller's memory and a packet, tuned for the sizes at which it matters.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use crate::cache::{self, LINE};

/// From this length, a packet is likely to be one of a stream.
const STREAM: usize = 8192;
/// Below this length, the fence after [`copy_to_memory`] costs more than the copy saves.
pub(crate) const TO_MEMORY_FROM: usize = 2048;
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
    with_wide_stores(
        #[inline(always)]
        || {
            // SAFETY: by the caller.
            unsafe {
                for at in (0..whole).step_by(LINE) {
                    cache::prefetch(callers.wrapping_add(at + AHEAD));
                    ptr::copy_nonoverlapping(from.add(at), to.add(at), LINE);
                }
                ptr::copy_nonoverlapping(from.add(whole), to.add(whole), len - whole);
            }
        },
    );
}

/// A core waits for only so many stores at once, so wider ones have more lines on their way.
#[inline(always)]
fn with_wide_stores(run: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(run: impl FnOnce()) {
            run();
        }
        // SAFETY: the processor has it.
        return unsafe { with_avx2(run) };
    }
    run();
}

/// A copy into a packet whose reader gets it sooner from memory than from this core's cache.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(never)]
pub(crate) unsafe fn copy_to_memory(from: *const u8, to: *mut u8, len: usize) {
    let head = (to.addr().wrapping_neg() % LINE).min(len);
    let tail = len - (len - head) % LINE;
    // SAFETY: by the caller; `head` and `tail` lie within `len`, and at a line's start unless equal.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
        cache::store_lines(from.add(head), to.add(head), (tail - head) / LINE, AHEAD);
    }
}

/// Copies memory that a peer, a device or another thread may read or write at the same time.
///
/// The compiler cannot see what the call does, so it acts as a relaxed atomic access to each byte:
/// it is never left out, and may see or leave any mix of old and new bytes.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the two do not overlap. Whoever
/// else uses them meanwhile does so atomically, or with this function, or from outside the process.
#[inline]
pub unsafe fn copy_shared(from: *const u8, to: *mut u8, len: usize) {
    type Memcpy = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    unsafe extern "C" {
        fn memcpy(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    }
    static g_memcpy: Memcpy = memcpy;
    if len > 0 {
        fence(Release);
        // SAFETY: the static is initialised, and the caller vouches for the ranges.
        unsafe { ptr::read_volatile(&g_memcpy)(to.cast(), from.cast(), len) };
        fence(Acquire);
    }
}
