//! What memory registration needs: limits, checks, notice of `munmap`, and safety across `fork`.
//!
//! ```
//! let buffer = vec![0_u8; 4096];
//! let start = buffer.as_ptr().addr();
//! efa_os::memory::check_mapped(start..start + buffer.len(), true)?;
//! # Ok::<(), std::io::Error>(())
//! ```

pub use crate::sys::extras::{
    Cursor, MappablePages, MemoryMonitor, MonitoredRange, check_mapped, lockable_bytes, numa_node,
    trim_heap,
};
#[cfg(target_os = "linux")]
pub use crate::sys::linux::fork_guard::ForkGuard;

/// Where a peer finds bytes of [`MappablePages`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileRange {
    /// The number of their owner's descriptor.
    pub number: u32,
    /// The offset of the first byte in that file.
    pub offset: u64,
}
