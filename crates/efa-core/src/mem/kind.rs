//! Host and GPU memory, and copying to or from memory that may be either.

use efa_cuda::Gpu;
use efa_device::{Reader, Writer};

use crate::Desc;

/// Where memory is, which decides how it is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Host memory, which the CPU can read and write.
    #[default]
    Host,
    /// CUDA device memory. Only an adapter or CUDA's copy calls access it, never the CPU.
    Cuda,
}

impl MemoryKind {
    /// Checks that this process can use such memory. For CUDA, that loads the driver.
    ///
    /// # Errors
    /// The CUDA driver cannot be loaded.
    pub fn check(self) -> Result<(), crate::Error> {
        match self {
            Self::Host => Ok(()),
            Self::Cuda => Ok(Gpu::check_driver()?),
        }
    }
}

/// Copies from GPU or host memory, and returns whether that succeeded. The arguments fit in
/// registers, so that this cold call makes its caller spill nothing.
///
/// # Safety
/// `desc` describes as many readable bytes at `at` as `to` takes.
#[cold]
#[inline(never)]
pub(crate) unsafe fn read_any(at: *mut u8, desc: Desc, mut to: Writer<'_>) -> bool {
    // SAFETY: the bytes are readable, and are host memory if `desc` names no GPU.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.read(at.addr(), to).is_ok(),
            None => to.put_all(Reader::from_raw(at, to.remaining())),
        }
    }
    true
}

/// Copies to GPU or host memory, and returns whether that succeeded.
///
/// # Safety
/// `desc` describes as many writable bytes at `at` as `from` has.
#[cold]
#[inline(never)]
pub(crate) unsafe fn write_any(at: *mut u8, desc: Desc, from: Reader<'_>) -> bool {
    // SAFETY: the bytes are writable, and are host memory if `desc` names no GPU.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.write(at.addr(), from).is_ok(),
            None => from.copy_to(at),
        }
    }
    true
}
