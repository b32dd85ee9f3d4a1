//! A protection domain.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_pd};

use super::{Context, Owner, created, destroy};

#[derive(Debug)]
pub struct Pd {
    raw: NonNull<ibv_pd>,
    owner: Owner,
    context: Arc<Context>,
}

// SAFETY: libibverbs allows every call on a protection domain from any thread.
unsafe impl Send for Pd {}
// SAFETY: likewise.
unsafe impl Sync for Pd {}

impl Pd {
    pub fn construct(context: &Arc<Context>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let raw = created(unsafe { sys::ibv_alloc_pd(context.raw()) })?;
        Ok(Self { raw, owner: Owner::default(), context: context.clone() })
    }

    pub(super) fn raw(&self) -> *mut ibv_pd {
        self.raw.as_ptr()
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: it is ours, and all that was made on it held a reference.
        destroy("a protection domain", self.owner, || unsafe { sys::ibv_dealloc_pd(self.raw()) });
    }
}
