//! Hooks around `fork`.

use std::io;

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
