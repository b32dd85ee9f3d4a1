//! Keeping registered pages with the parent of a `fork`.
//!
//! Since Linux 5.13 the kernel gives the child a copy of each. Before that the parent could end up
//! with the copy, and the adapter with the child's page, unless libibverbs hid them from children.

use std::io;

use efa_os::memory::ForkGuard;

use crate::library::verbs;
use crate::status;
use crate::sys::{IBV_FORK_ENABLED, IBV_FORK_UNNEEDED};

/// What protects registered pages in a `fork`, according to `ibv_is_fork_initialized`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForkSafety {
    /// The kernel copies registered pages for the child.
    Copied,
    /// libibverbs leaves registered pages out of the child, with `MADV_DONTFORK`.
    Hidden,
    /// Neither the kernel nor libibverbs protects them.
    None,
}

impl ForkSafety {
    /// Returns the state of this process.
    pub fn get() -> Self {
        // SAFETY: the function takes no arguments and only reads libibverbs's state.
        match verbs().map(|verbs| unsafe { (verbs.ibv_is_fork_initialized)() }) {
            Ok(IBV_FORK_UNNEEDED) => Self::Copied,
            Ok(IBV_FORK_ENABLED) => Self::Hidden,
            _ => Self::None,
        }
    }

    /// Calls `ibv_fork_init` if the pages have no protection.
    ///
    /// # Errors
    /// `EINVAL` once the process has registered memory without protection.
    pub fn ensure() -> io::Result<()> {
        let init = verbs()?.ibv_fork_init;
        // SAFETY: the function takes no arguments, and fails if it is called too late.
        if Self::get() == Self::None { status(unsafe { init() }) } else { Ok(()) }
    }

    /// If the pages have no protection, installs `fork` handlers that copy later registrations.
    ///
    /// `ibv_fork_init` is a worse default: it comes too late once anything in the process has
    /// registered memory, makes registering huge pages fail, and leaves children without the pages.
    ///
    /// # Errors
    /// `pthread_atfork` is out of memory.
    pub fn install_handlers() -> io::Result<()> {
        if Self::get() == Self::None { ForkGuard::enable() } else { Ok(()) }
    }
}
