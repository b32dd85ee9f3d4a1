//! What memory registration needs: limits, checks, notice of `munmap`, and safety across `fork`.

pub use crate::sys::extras::{
    Cursor, MemoryMonitor, MonitoredRange, check_mapped, lockable_bytes, trim_heap,
};
#[cfg(target_os = "linux")]
pub use crate::sys::linux::fork_guard::ForkGuard;
