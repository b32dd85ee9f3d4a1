//! What kind of memory a range is, and how the device knows it.

use efa_cuda::Gpu;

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

/// Says what kind of memory a range is, and how the device knows it.
///
/// It is a value, not a pointer to its [`Mr`](crate::Mr), so that one which outlives its region
/// makes a request fail instead of dangling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Desc(u64);

impl Desc {
    /// Host memory that is not registered.
    pub const NONE: Self = Self(0);
    /// Likewise, and no registration of it may outlast its operation.
    pub const NEVER_CACHED: Self = Self(2);
    /// No pointer to an object has it. Some programs pass their `fid_mr` itself, which happens to
    /// work with the C provider, and here counts as no descriptor.
    const REGISTERED: u64 = 1;
    /// Nor this one. With it, the second byte is a GPU's ordinal.
    const ON_GPU: u64 = 4;
    const MARKED: u64 = 8;

    pub(crate) fn new(gpu: Option<&Gpu>, lkey: Option<u32>) -> Self {
        let place = gpu.map_or(0, |gpu| u64::from(gpu.ordinal()) << 8 | Self::ON_GPU);
        Self(place | lkey.map_or(0, |lkey| u64::from(lkey) << 32 | Self::REGISTERED))
    }

    /// From the `void *` that C programs pass, which is null for [`NONE`](Self::NONE).
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// For the `void *` that C programs pass.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// A descriptor that differs from this one and says the same.
    pub fn alias(self) -> Self {
        Self(self.0 | Self::MARKED)
    }

    /// The kind of memory.
    #[inline]
    pub fn kind(self) -> MemoryKind {
        if self.may_be_on_gpu() && self.gpu().is_some() {
            MemoryKind::Cuda
        } else {
            MemoryKind::Host
        }
    }

    /// All that a copy of host memory tests.
    #[inline(always)]
    pub fn may_be_on_gpu(self) -> bool {
        self.0 & Self::ON_GPU != 0
    }

    /// A C program that needs no descriptors may pass any bits, which name no GPU unless it has one.
    #[cold]
    #[inline(never)]
    pub(crate) fn gpu(self) -> Option<&'static Gpu> {
        Gpu::prepared((self.0 >> 8) as u8).filter(|_| self.may_be_on_gpu())
    }

    /// The device's key, if the device can reach the memory.
    #[inline]
    pub fn lkey(self) -> Option<u32> {
        (self.0 & Self::REGISTERED != 0).then_some((self.0 >> 32) as u32)
    }
}
