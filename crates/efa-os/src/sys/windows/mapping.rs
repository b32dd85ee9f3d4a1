//! A view of a section that has no name and no file.

use std::ops::Range;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::{io, ptr};

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_WRITE, MEM_RESET, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile,
    PAGE_READWRITE, UnmapViewOfFile, VirtualAlloc,
};

use super::{check, own};

pub type Handle = OwnedHandle;

#[derive(Debug)]
pub struct Mapping(*mut u8);

// SAFETY: a view belongs to the process, so any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference only gives out the view's address.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn page_size() -> usize {
        4096
    }

    /// Fails if the section is shorter than `len`. No section can shrink.
    pub fn construct(handle: &Handle, len: usize) -> io::Result<Self> {
        // SAFETY: the handle is open, and the view takes addresses that are free.
        let view = unsafe { MapViewOfFile(handle.as_raw_handle(), FILE_MAP_WRITE, 0, 0, len) };
        check((!view.Value.is_null()).into())?;
        Ok(Self(view.Value.cast()))
    }

    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.0
    }

    /// # Safety
    /// `pages` are whole pages of the mapping, and no reference relies on their content.
    pub unsafe fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        let start = self.0.wrapping_add(pages.start).cast();
        // SAFETY: `MEM_RESET` only changes the content of `pages`, which the contract allows.
        let reset = unsafe { VirtualAlloc(start, pages.len(), MEM_RESET, PAGE_READWRITE) };
        check((!reset.is_null()).into())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the view is ours, and nothing borrows from it any more.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.0.cast() }) };
    }
}

/// Creates `len` zeroed bytes of shared memory.
pub fn shared_memory(_label: &str, len: usize) -> io::Result<Handle> {
    let (high, low, none) = ((len as u64 >> 32) as u32, len as u32, INVALID_HANDLE_VALUE);
    // SAFETY: both pointers may be null, and nothing else owns the new handle.
    unsafe { own(CreateFileMappingW(none, ptr::null(), PAGE_READWRITE, high, low, ptr::null())) }
}
