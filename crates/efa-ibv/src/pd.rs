//! A protection domain.

use std::io;
use std::sync::Arc;

use crate::Context;
use crate::handle::Handle;
use crate::library::verbs;
use crate::sys::ibv_pd;

/// An `ibv_pd`.
#[derive(Debug)]
pub struct Pd {
    pub(crate) handle: Handle<ibv_pd>,
    pub(crate) context: Arc<Context>,
}

impl Pd {
    /// Allocates a protection domain.
    ///
    /// # Errors
    /// The error of `ibv_alloc_pd`: `ENOMEM` if the adapter has no more.
    pub fn construct(context: &Arc<Context>) -> io::Result<Self> {
        let (alloc, dealloc) = verbs().map(|it| (it.ibv_alloc_pd, it.ibv_dealloc_pd))?;
        // SAFETY: the context is open, and the new domain has no other owner.
        let handle = unsafe { Handle::construct(alloc(context.0.raw), dealloc) }?;
        Ok(Self { handle, context: context.clone() })
    }
}
