//! A mapping of POSIX shared memory, whose name is removed before it has any pages.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{self, FileType, Mode};
use rustix::shm;

use super::Handle;
use crate::host::random;

#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn page_size() -> usize {
        rustix::param::page_size()
    }

    /// Makes `len` bytes of zeros.
    pub fn make(_label: &str, len: usize) -> io::Result<Handle> {
        let name = format!("/efa-rs-{:x}", random());
        let flags = shm::OFlags::CREATE | shm::OFlags::EXCL | shm::OFlags::RDWR;
        let handle = shm::open(&name, flags, Mode::RUSR | Mode::WUSR)?;
        shm::unlink(&name)?;
        fs::ftruncate(&handle, len as u64)?;
        Ok(handle)
    }

    /// Shared memory gets its size once, in whole pages. A file could shrink under the mapping.
    pub fn construct(handle: &Handle, len: usize) -> io::Result<Self> {
        let status = fs::fstat(handle)?;
        if FileType::from_raw_mode(status.st_mode).is_file() || (status.st_size as usize) < len {
            return Err(io::Error::other("the shared memory is too short, or is a file"));
        }
        MmapOptions::new().len(len).map_raw(handle).map(Self)
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// # Safety
    /// These are whole pages of the mapping, whose content may change.
    pub unsafe fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        // SAFETY: by the caller.
        unsafe {
            self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, pages.start, pages.len())
        }
    }
}
