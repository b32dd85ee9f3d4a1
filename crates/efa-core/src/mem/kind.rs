//! Host and GPU memory, and copying to or from memory that may be either.

use efa_cuda::Gpu;
use efa_device::{Reader, Writer};

use crate::Desc;

/// Where memory is, which decides how it is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The CPU can read and write it.
    #[default]
    Host,
    /// CUDA allocated it. The CPU never touches it: an adapter does, or CUDA's copy calls.
    Cuda,
}

impl MemoryKind {
    /// Fails unless this process can have such memory. For CUDA that loads the driver.
    pub fn check(self) -> Result<(), crate::Error> {
        match self {
            Self::Host => Ok(()),
            Self::Cuda => Ok(Gpu::check_driver()?),
        }
    }
}

/// Returns whether it succeeded. Its arguments fit registers, so a caller keeps none in memory.
///
/// # Safety
/// `desc` describes as many readable bytes at `at` as `to` takes.
#[cold]
#[inline(never)]
pub(crate) unsafe fn read_any(at: *mut u8, desc: Desc, mut to: Writer<'_>) -> bool {
    // SAFETY: by the caller.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.read(at.addr(), to).is_ok(),
            None => to.put_all(Reader::from_raw(at, to.remaining())),
        }
    }
    true
}

/// Likewise.
///
/// # Safety
/// `desc` describes as many writable bytes at `at` as `from` has.
#[cold]
#[inline(never)]
pub(crate) unsafe fn write_any(at: *mut u8, desc: Desc, from: Reader<'_>) -> bool {
    // SAFETY: by the caller.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.write(at.addr(), from).is_ok(),
            None => from.copy_to(at),
        }
    }
    true
}
