//! Keeping registered pages with the parent of a `fork`.
//!
//! Since Linux 5.13 the kernel gives the child a copy of each. Before that the parent could end up
//! with the copy, and the adapter with the child's page, unless libibverbs hid them from children.

use std::io::{self, Write};
use std::sync::Once;

use ibverbs_sys as sys;

use super::status;
use crate::os;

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

    /// Has the first unsafe `fork` say so on standard error, where it is seen without a log level.
    pub fn warn_when_missed() {
        extern "C" fn warn() {
            static g_warned: Once = Once::new();
            g_warned.call_once(|| _ = writeln!(io::stderr(), "{WARNING}"));
        }
        static g_hooked: Once = Once::new();
        if Self::get() == Self::None {
            // SAFETY: nothing runs in the child.
            g_hooked.call_once(|| _ = unsafe { os::on_fork(warn, None, None) });
        }
    }
}

const WARNING: &str = "efa-rs: this process forks, and its kernel may then leave the adapter with \
                       the child's pages, which corrupts messages. Set FI_EFA_FORK_SAFE=1, or use \
                       Linux 5.13 or later.";
