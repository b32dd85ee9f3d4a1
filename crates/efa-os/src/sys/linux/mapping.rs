//! A mapping of a sealed memfd.

use std::io;
use std::ops::Range;

use memmap2::{MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};

use super::Handle;

/// Shared memory that is never touched costs nothing but addresses.
pub const HAS_SPARSE_MEMORY: bool = true;

#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn page_size() -> usize {
        rustix::param::page_size()
    }

    /// Makes `len` bytes of zeros.
    pub fn make(label: &str, len: usize) -> io::Result<Handle> {
        let handle = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&handle, len as u64)?;
        fs::fcntl_add_seals(&handle, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(handle)
    }

    /// Without the seal its maker could shrink it, and the next access would kill this process.
    pub fn construct(handle: &Handle, len: usize) -> io::Result<Self> {
        let sealed = fs::fcntl_get_seals(handle)?.contains(SealFlags::SHRINK);
        let map = MmapRaw::map_raw(handle)?;
        if !sealed || map.len() != len {
            return Err(io::Error::other("the shared memory has the wrong size or no seal"));
        }
        Ok(Self(map))
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// # Safety
    /// These are whole pages of the mapping, whose content may change.
    pub unsafe fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        // SAFETY: by the caller.
        unsafe { self.0.unchecked_advise_range(UncheckedAdvice::Remove, pages.start, pages.len()) }
    }
}
