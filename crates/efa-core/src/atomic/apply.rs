//! Applying an atomic to the elements of a target range.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use efa_device::{Reader, Writer};

use super::element::next;
use super::{AtomicOp, Element};
use crate::internal::Iovs;
use crate::{Desc, Fault, Iov};

/// Serialises updates of misaligned elements, for which CPUs have no atomic instructions.
static g_misaligned: Mutex<()> = Mutex::new(());

pub(super) fn in_place<T: Element>(
    op: AtomicOp,
    target: &Iov,
    operands: &mut Reader<'_>,
    compares: &mut Reader<'_>,
    mut old: Option<&mut Writer<'_>>,
) {
    let size = size_of::<T>();
    for offset in (0..target.size() / size).map(|index| index * size) {
        let (operand, compare) = (word(operands, size), word(compares, size));
        let at = target.as_ptr().wrapping_add(offset);
        // SAFETY: the element is inside `target`, which is a private copy or a region that
        // `MrGuard` checked for this operation. No reference covers a region that peers may write.
        let was = unsafe { update(at, size, |old| next::<T>(op, old, operand, compare)) };
        if let Some(old) = &mut old {
            old.put_all(&was.to_le_bytes()[..size]);
        }
    }
}

/// Reads the next element, or returns 0 if the operation has none.
#[inline]
fn word(from: &mut Reader<'_>, size: usize) -> u64 {
    match size {
        1 => from.array().map(|[byte]| byte.into()),
        2 => from.u16().map(u64::from),
        4 => from.u32().map(u64::from),
        _ => from.u64(),
    }
    .unwrap_or(0)
}

/// Atomically replaces the element at `at` with what `change` returns, and returns the old bits.
///
/// # Safety
/// `size` bytes at `at` are readable, and if `change` ever gives a value they are writable and no
/// reference covers them.
#[inline]
unsafe fn update(at: *mut u8, size: usize, change: impl Fn(u64) -> Option<u64>) -> u64 {
    macro_rules! by {
        ($atomic:ty) => {{
            // SAFETY: the first match arm took misaligned elements. The function's contract makes
            // this one readable, and writable if `change` gives a value.
            let cell = unsafe { <$atomic>::from_ptr(at.cast()) };
            let (Ok(old) | Err(old)) =
                cell.fetch_update(SeqCst, SeqCst, |old| change(old as u64).map(|new| new as _));
            old as u64
        }};
    }
    match size {
        _ if !at.addr().is_multiple_of(size) => {
            let _lock = g_misaligned.lock().unwrap_or_else(PoisonError::into_inner);
            let mut bytes = [0; 8];
            // SAFETY: the function's contract makes `size` bytes at `at` readable.
            unsafe { Writer::from(&mut bytes[..]).put_shared(at, size) };
            let old = u64::from_le_bytes(bytes);
            if let Some(new) = change(old) {
                // SAFETY: `change` gave a value, so the contract makes the element writable.
                unsafe { Reader::from(&new.to_le_bytes()[..size]).copy_to_shared(at) };
            }
            old
        }
        1 => by!(AtomicU8),
        2 => by!(AtomicU16),
        4 => by!(AtomicU32),
        _ => by!(AtomicU64),
    }
}

/// Makes atomics on GPU memory atomic among this process's endpoints, but not to GPU kernels.
static g_staged: Mutex<()> = Mutex::new(());

/// Copies `target` from GPU memory to the host, calls `change` on it, and copies it back.
#[cold]
#[inline(never)]
pub(super) fn staged(target: &Iov, change: impl FnOnce(&Iov)) -> Result<(), Fault> {
    let _lock = g_staged.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut before, target) = (vec![0; target.size()], std::slice::from_ref(target));
    target.copy_out(0, before.len(), &mut before.as_mut_slice().into())?;
    let mut after = before.clone();
    // SAFETY: nothing else uses `after` until `change` has returned.
    change(&unsafe { Iov::new(after.as_mut_ptr(), after.len(), Desc::NONE) });
    // A read or a failed comparison must not write.
    if after == before { Ok(()) } else { target.copy_in(0, after[..].into()) }
}
