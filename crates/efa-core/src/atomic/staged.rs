//! Atomics on an accelerator's memory: copied out, changed, and copied back.

use std::slice;
use std::sync::{Mutex, PoisonError};

use crate::internal::Iovs;
use crate::{Desc, Fault, Iov};

/// It makes them atomic among this process's endpoints, though not to the accelerator's kernels.
static g_staged: Mutex<()> = Mutex::new(());

/// Calls `change` with a copy of `target` in host memory.
#[cold]
#[inline(never)]
pub(super) fn apply(target: &Iov, change: impl FnOnce(&Iov)) -> Result<(), Fault> {
    let _turn = g_staged.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut before, target) = (vec![0; target.size()], slice::from_ref(target));
    target.copy_out(0, before.len(), &mut before.as_mut_slice().into())?;
    let mut after = before.clone();
    // SAFETY: nothing else uses `after` until `change` has returned.
    change(&unsafe { Iov::new(after.as_mut_ptr(), after.len(), Desc::NONE) });
    // A read, or a comparison that fails, writes nothing.
    if after == before { Ok(()) } else { target.copy_in(0, after[..].into()) }
}
