//! Handlers that run around `fork`.

use std::io;
use std::sync::OnceLock;

type Handler = Option<unsafe extern "C" fn()>;

/// Registers handlers with `pthread_atfork`, on the first call with this `is_registered`. They stay
/// registered until the library is unloaded.
///
/// # Safety
/// `in_child` waits for no lock that another thread may have held at the `fork`.
pub(super) unsafe fn register_once(
    is_registered: &OnceLock<bool>,
    [before, in_parent, in_child]: [Handler; 3],
) -> io::Result<()> {
    // SAFETY: this function's contract covers the child's handler. The other two run in the
    // parent, where any code may run.
    let register = || unsafe { libc::pthread_atfork(before, in_parent, in_child) } == 0;
    is_registered.get_or_init(register).then_some(()).ok_or(io::ErrorKind::OutOfMemory.into())
}
