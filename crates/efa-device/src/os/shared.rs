//! Memory shared between processes. It has no name, so it ends with its last user.

use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::os::fd::OwnedFd;

use memmap2::{MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};

/// What one process sends another so that it can map the same memory.
pub type Handle = OwnedFd;

/// A type that can live in memory which an untrusted process also writes.
///
/// # Safety
/// It needs at most page alignment, any bytes are a valid value, and every byte is inside an
/// atomic or an `UnsafeCell`, or is padding.
pub unsafe trait Shareable: Sync {}

/// A `T` in shared memory. Pages take up memory only once they are touched.
#[derive(Debug)]
pub struct Shared<T> {
    map: MmapRaw,
    content: PhantomData<T>,
}

impl<T: Shareable> Shared<T> {
    /// Makes a zeroed `T`. `label` shows in `/proc/PID/maps`.
    pub fn construct(label: &str) -> io::Result<(Self, Handle)> {
        let handle = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&handle, size_of::<T>() as u64)?;
        fs::fcntl_add_seals(&handle, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&handle)?, handle))
    }

    /// Maps what another process made.
    pub fn map(handle: &Handle) -> io::Result<Self> {
        // Without the seal its maker could shrink it, and the next access would kill this process.
        let sealed = fs::fcntl_get_seals(handle)?.contains(SealFlags::SHRINK);
        let map = MmapRaw::map_raw(handle)?;
        if !sealed || map.len() != size_of::<T>() {
            return Err(io::Error::other("the shared memory has the wrong size or no seal"));
        }
        Ok(Self { map, content: PhantomData })
    }

    /// Gives the pages in `bytes` back to the system. They read as zero afterwards.
    pub fn discard(&self, bytes: Range<usize>) -> io::Result<()> {
        assert!(bytes.start <= bytes.end && bytes.end <= size_of::<T>());
        // SAFETY: the range is inside the mapping, and a `Shareable` may change at any moment.
        unsafe {
            self.map.unchecked_advise_range(UncheckedAdvice::Remove, bytes.start, bytes.len())
        }
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, as long as a `T` and cannot shrink; `Shareable`
        // covers its content.
        unsafe { &*self.map.as_ptr().cast() }
    }
}
