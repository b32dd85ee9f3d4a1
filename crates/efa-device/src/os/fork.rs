//! What a `fork` means for objects that a child shares with its parent.

use std::io;

/// The process that made something. A forked child has a copy, and must leave the original alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32);

impl Default for Owner {
    /// This process.
    fn default() -> Self {
        Self(std::process::id())
    }
}

impl Owner {
    /// `false` in a forked child. It costs a system call.
    pub fn is_this_process(self) -> bool {
        self == Self::default()
    }
}

/// Has each `fork` call `before`, and then `in_parent` or `in_child`, until the library is unloaded.
///
/// # Safety
/// `in_child` takes no lock that another thread may have held.
pub(crate) unsafe fn on_fork(
    before: extern "C" fn(),
    in_parent: Option<unsafe extern "C" fn()>,
    in_child: Option<unsafe extern "C" fn()>,
) -> io::Result<()> {
    // SAFETY: by the caller.
    match unsafe { libc::pthread_atfork(Some(before), in_parent, in_child) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
