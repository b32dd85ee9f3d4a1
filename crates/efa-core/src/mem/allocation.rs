//! Zeroed host memory that this library owns.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use efa_os::memory::MappablePages;

use crate::Error;

/// Zeroed bytes, on the heap or in pages that peers on this host can map.
#[derive(Debug)]
pub struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
    pages: Option<MappablePages>,
}

// SAFETY: the allocation itself never touches the bytes.
unsafe impl Send for Allocation {}
// SAFETY: `&Allocation` gives only a raw pointer to the bytes.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Allocates `len` bytes. With `is_mappable`, peers can map them unless a limit prevents that.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    pub fn construct(len: usize, is_mappable: bool) -> Result<Self, Error> {
        let align = if len < 4096 { 64 } else { 4096 };
        let layout = Layout::from_size_align(len.max(1), align).or(Err(Error::OutOfMemory(len)))?;
        let log = |why: &_| tracing::debug!("peers cannot map {len} new bytes: {why}");
        let pages = is_mappable
            .then(|| MappablePages::construct(layout.size()).inspect_err(log).ok())
            .flatten();
        // SAFETY: the layout is not empty.
        let start = pages
            .as_ref()
            .map_or_else(|| unsafe { alloc::alloc_zeroed(layout) }, MappablePages::as_ptr);
        Ok(Self { start: NonNull::new(start).ok_or(Error::OutOfMemory(len))?, layout, pages })
    }

    /// Returns the first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }

    pub(crate) fn is_mappable(&self) -> bool {
        self.pages.is_some()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.pages.is_none() {
            // SAFETY: `construct` allocated `start` on the heap, with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}
