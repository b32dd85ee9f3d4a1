//! Stores to the adapter, and the barriers that order them. The driver maps a send ring as
//! write-combined memory and each doorbell as uncached. The other rings are ordinary memory.

use std::sync::atomic::{Ordering::SeqCst, fence};

/// Whether this file has the barriers of the target. If not, the rings are left to libibverbs.
pub const IS_SUPPORTED: bool =
    cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little"));

/// Runs the target's barrier, which the compiler moves no memory access across.
macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        cfg_select! {
            any(target_arch = "x86_64", target_arch = "aarch64") => {
                // SAFETY: a barrier changes no register and no memory.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!($x86_64, options(nostack, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!($aarch64, options(nostack, preserves_flags));
                }
            }
            _ => fence(SeqCst),
        }
    };
}

/// Orders all earlier stores before all later ones, whatever their memory type, and empties the
/// write-combining buffers.
#[inline(always)]
pub fn flush_writes() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// Orders earlier accesses to ordinary memory before a later store to a doorbell.
#[inline(always)]
pub fn to_device_barrier() {
    barrier!(x86_64: "", aarch64: "dmb osh");
}

/// Orders earlier loads from ordinary memory that the adapter writes before all later accesses.
/// x86-64 never reorders those, so this is what Linux's `dma_rmb` is there.
#[inline(always)]
pub fn from_device_barrier() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// [`from_device_barrier`] for a dmabuf, which may be write-combined: x86-64 does reorder loads from
/// such memory. rdma-core uses this barrier for every ring.
#[inline(always)]
pub fn from_dmabuf_barrier() {
    barrier!(x86_64: "lfence", aarch64: "dmb oshld");
}

/// Orders an earlier store to a doorbell before later loads.
pub fn full_barrier() {
    fence(SeqCst);
    barrier!(x86_64: "", aarch64: "dsb sy");
}

/// A quarter of a 64-byte line. The form only says which store is cheaper.
#[derive(Clone, Copy)]
pub enum Quarter {
    /// Computed in two registers.
    Words(u64, u64),
    /// Loaded from memory.
    Loaded([u64; 2]),
}

/// Writes a whole line in ascending order, so that it leaves the processor as one transaction.
///
/// # Safety
/// 64 bytes are writable at `to`, which is aligned to 64.
#[inline(always)]
pub unsafe fn write_line(to: *mut u8, line: [Quarter; 4]) {
    // SAFETY: the stores cover the caller's 64 bytes, and any bits are valid in a vector.
    unsafe {
        cfg_select! {
            target_arch = "aarch64" => {
                use std::arch::aarch64::uint64x2_t;
                let [a, b, c, d] = line.map(|quarter| {
                    let (Quarter::Words(low, high) | Quarter::Loaded([low, high])) = quarter;
                    std::mem::transmute::<[u64; 2], uint64x2_t>([low, high])
                });
                std::arch::asm!(
                    "st1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{}]",
                    in(reg) to, in("v0") a, in("v1") b, in("v2") c, in("v3") d,
                    options(nostack, preserves_flags),
                );
            }
            _ => {
                write_quarter(to, line[0]);
                write_quarter(to.add(16), line[1]);
                write_quarter(to.add(32), line[2]);
                write_quarter(to.add(48), line[3]);
            }
        }
    }
}

/// # Safety
/// 16 bytes are writable at `to`, which is aligned to 16.
#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
unsafe fn write_quarter(to: *mut u8, quarter: Quarter) {
    // SAFETY: the stores cover the caller's 16 bytes, and any bits are valid in a vector.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if let Quarter::Loaded(words) = quarter {
            use std::arch::x86_64::__m128i;
            return to
                .cast::<__m128i>()
                .write_volatile(std::mem::transmute::<[u64; 2], __m128i>(words));
        }
        let (Quarter::Words(low, high) | Quarter::Loaded([low, high])) = quarter;
        to.cast::<u64>().write_volatile(low);
        to.add(8).cast::<u64>().write_volatile(high);
    }
}
