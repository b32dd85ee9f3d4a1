//! A mapping of unnamed shared memory: a sealed memfd on Linux, and on macOS a POSIX object that
//! is unlinked before it has any pages.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs;

use super::Handle;

#[derive(Debug)]
pub struct Mapping(MmapRaw);

cfg_select! {
    target_os = "linux" => {
        use fs::{MemfdFlags, SealFlags};

        const DISCARD: UncheckedAdvice = UncheckedAdvice::Remove;

        /// Creates `len` zeroed bytes of shared memory.
        pub fn shared_memory(label: &str, len: usize) -> io::Result<Handle> {
            let handle = fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&handle, len as u64)?;
            fs::fcntl_add_seals(&handle, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            Ok(handle)
        }

        fn has_fixed_len(handle: &Handle, len: usize) -> io::Result<bool> {
            let is_sealed = fs::fcntl_get_seals(handle)?.contains(SealFlags::SHRINK);
            Ok(is_sealed && fs::fstat(handle)?.st_size as usize == len)
        }
    }
    _ => {
        use rustix::shm::{self, OFlags};

        const DISCARD: UncheckedAdvice = UncheckedAdvice::DontNeed;

        pub fn shared_memory(_label: &str, len: usize) -> io::Result<Handle> {
            let name = format!("/efa-rs-{:x}", crate::host::random());
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
            let handle = shm::open(&name, flags, fs::Mode::RUSR | fs::Mode::WUSR)?;
            shm::unlink(&name)?;
            fs::ftruncate(&handle, len as u64)?;
            Ok(handle)
        }

        /// macOS sizes shared memory only once, in whole pages. A regular file could shrink.
        fn has_fixed_len(handle: &Handle, len: usize) -> io::Result<bool> {
            let stat = fs::fstat(handle)?;
            Ok(!fs::FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size as usize >= len)
        }
    }
}

impl Mapping {
    pub fn page_size() -> usize {
        rustix::param::page_size()
    }

    /// Refuses memory that its creator could shrink, since the next access would raise `SIGBUS`.
    pub fn construct(handle: &Handle, len: usize) -> io::Result<Self> {
        if !has_fixed_len(handle, len)? {
            return Err(io::Error::other("the shared memory has the wrong size, or could shrink"));
        }
        MmapOptions::new().len(len).map_raw(handle).map(Self)
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// # Safety
    /// `pages` are whole pages of the mapping, and no reference relies on their content.
    pub unsafe fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        // SAFETY: the advice only changes the content of `pages`, which the contract allows.
        unsafe { self.0.unchecked_advise_range(DISCARD, pages.start, pages.len()) }
    }
}
