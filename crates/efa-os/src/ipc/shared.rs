//! Memory shared between processes. It has no name, so the last process to unmap it frees it.

use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use super::Handle;
use crate::sys::native::{Mapping, shared_memory};

/// A type that can live in memory which an untrusted process also writes.
///
/// # Safety
/// The type needs at most page alignment, any bytes are a valid value, and every byte is inside an
/// atomic or an `UnsafeCell`, or is padding.
pub unsafe trait Shareable: Sync {}

/// A `T` in shared memory. Pages take up memory only once they are touched.
#[derive(Debug)]
pub struct Shared<T> {
    map: Mapping,
    content: PhantomData<T>,
}

impl<T: Shareable> Shared<T> {
    /// Creates a zeroed `T`, and the handle that lets another process map it. On Linux `label`
    /// shows in `/proc/PID/maps`.
    ///
    /// # Errors
    /// The process has no descriptor or address space left.
    pub fn construct(label: &str) -> io::Result<(Self, Handle)> {
        let handle = shared_memory(label, size_of::<T>())?;
        Ok((Self::map(&handle)?, handle))
    }

    /// Maps a `T` that another process created.
    ///
    /// # Errors
    /// The memory has the wrong size or could shrink, or the process has no address space left.
    pub fn map(handle: &Handle) -> io::Result<Self> {
        Ok(Self { map: Mapping::construct(handle, size_of::<T>())?, content: PhantomData })
    }

    /// Returns the whole pages within `bytes` to the system. Their content is lost.
    ///
    /// # Errors
    /// The system does not support discarding pages of shared memory.
    pub fn discard(&self, bytes: Range<usize>) -> io::Result<()> {
        assert!(bytes.start <= bytes.end && bytes.end <= size_of::<T>());
        let page = Mapping::page_size();
        let pages = bytes.start.next_multiple_of(page)..bytes.end / page * page;
        // SAFETY: the pages are inside the mapping, and a `Shareable` may change at any moment.
        if pages.is_empty() { Ok(()) } else { unsafe { self.map.discard(pages) } }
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
