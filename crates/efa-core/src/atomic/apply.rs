//! Changing the elements of a target, each in one step.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use efa_device::{Reader, Writer};

use super::element::next;
use super::{AtomicOp, Element};
use crate::internal::Iovs;
use crate::{Desc, Fault, Iov};

/// Processors have no atomics for misaligned elements, so those take turns.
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
        // SAFETY: the element is inside a region that is open to this operation.
        let was = unsafe { update(at, size, |old| next::<T>(op, old, operand, compare)) };
        if let Some(old) = &mut old {
            old.put_all(&was.to_le_bytes()[..size]);
        }
    }
}

/// The next element, or 0 for an operation that takes none.
#[inline(always)]
fn word(from: &mut Reader<'_>, size: usize) -> u64 {
    match size {
        1 => from.array().map(|[byte]| byte.into()),
        2 => from.u16().map(u64::from),
        4 => from.u32().map(u64::from),
        _ => from.u64(),
    }
    .unwrap_or(0)
}

/// Returns the old bits.
///
/// # Safety
/// `size` bytes at `at` are readable, and if `change` ever gives a value they are writable and no
/// reference covers them.
#[inline(always)]
unsafe fn update(at: *mut u8, size: usize, change: impl Fn(u64) -> Option<u64>) -> u64 {
    macro_rules! by {
        ($atomic:ty) => {{
            // SAFETY: by the caller, and it is aligned.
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
            // SAFETY: the element is readable, by the caller.
            unsafe { Writer::from(&mut bytes[..]).put_shared(at, size) };
            let old = u64::from_le_bytes(bytes);
            if let Some(new) = change(old) {
                // SAFETY: by the caller.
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

/// It makes them atomic among this process's endpoints, though not to the accelerator's kernels.
static g_staged: Mutex<()> = Mutex::new(());

/// Calls `change` with a copy of `target` in host memory.
#[cold]
#[inline(never)]
pub(super) fn staged(target: &Iov, change: impl FnOnce(&Iov)) -> Result<(), Fault> {
    let _lock = g_staged.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut before, target) = (vec![0; target.size()], std::slice::from_ref(target));
    target.copy_out(0, before.len(), &mut before.as_mut_slice().into())?;
    let mut after = before.clone();
    // SAFETY: nothing else uses `after` until `change` has returned.
    change(&unsafe { Iov::new(after.as_mut_ptr(), after.len(), Desc::NONE) });
    // A read, or a comparison that fails, writes nothing.
    if after == before { Ok(()) } else { target.copy_in(0, after[..].into()) }
}
