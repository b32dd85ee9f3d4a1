//! Keeping registered pages with the parent of a `fork`.
//!
//! Since Linux 5.13 the kernel gives the child a copy of each. Before that the parent could end up
//! with the copy, and the adapter with the child's page, unless libibverbs hid them from children.

use std::io;

use efa_os::memory::ForkGuard;
use ibverbs_sys as sys;

use super::status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForkSafety {
    /// The kernel copies registered pages.
    Copied,
    /// libibverbs leaves them out of the child.
    Hidden,
    None,
}

impl ForkSafety {
    pub fn get() -> Self {
        // SAFETY: it takes nothing.
        match unsafe { sys::ibv_is_fork_initialized() } {
            sys::IBV_FORK_UNNEEDED => Self::Copied,
            sys::IBV_FORK_ENABLED => Self::Hidden,
            _ => Self::None,
        }
    }

    /// Makes sure that there is some. It fails once the process has registered memory without.
    pub fn ensure() -> io::Result<()> {
        // SAFETY: it takes nothing.
        if Self::get() == Self::None { status(unsafe { sys::ibv_fork_init() }) } else { Ok(()) }
    }

    /// Where there is none, has each `fork` look after the regions that are registered from now on.
    ///
    /// `ibv_fork_init` would not do as a default: it comes too late once anything in the process has
    /// registered memory, makes registering huge pages fail, and leaves children without the pages.
    pub fn supply() -> io::Result<()> {
        if Self::get() == Self::None { ForkGuard::enable() } else { Ok(()) }
    }
}
