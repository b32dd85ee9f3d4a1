//! An allocation that this library owns and registers.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use efa_device::Access;

use crate::{Desc, Domain, Error, MemoryKind, Mr};

/// Zeroed host memory, registered with one or more domains. [`Buf`](crate::Buf)s divide it up.
#[derive(Debug)]
pub(crate) struct Region {
    start: NonNull<u8>,
    layout: Layout,
    /// Kept outside `others`, so that the common lookup takes no lock.
    first: Option<Mr>,
    others: Mutex<Vec<Mr>>,
}

// SAFETY: the region itself never touches the bytes; its `Buf`s have disjoint ranges.
unsafe impl Send for Region {}
// SAFETY: `&Region` gives no access to the bytes, and its only mutable state is in a `Mutex`.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn construct(domain: &Domain, len: usize) -> Result<Self, Error> {
        let align = if len < 4096 { 64 } else { 4096 };
        let layout = Layout::from_size_align(len.max(1), align).or(Err(Error::OutOfMemory(len)))?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let start = start.ok_or(Error::OutOfMemory(len))?;
        let mut region = Self { start, layout, first: None, others: Mutex::default() };
        region.first = Some(region.mr(domain)?);
        Ok(region)
    }

    fn mr(&self, domain: &Domain) -> Result<Mr, Error> {
        let (at, len) = (self.start.as_ptr(), self.layout.size());
        // SAFETY: `drop` closes every registration before it frees the memory. Peers get no access:
        // a long-read send registers its own bytes separately, until it completes.
        unsafe { Mr::open(domain, at, len, MemoryKind::Host, Access::LOCAL_WRITE) }
    }

    pub(crate) fn register(&self, domain: &Domain) -> Result<(), Error> {
        if self.desc(domain).lkey().is_none() {
            let mr = self.mr(domain)?;
            self.others.lock().unwrap_or_else(PoisonError::into_inner).push(mr);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn desc(&self, domain: &Domain) -> Desc {
        match &self.first {
            Some(mr) if mr.domain() == domain => mr.desc(),
            _ => self.other_desc(domain),
        }
    }

    /// Unregistered means `NEVER_CACHED`: a cached key would let a peer read the next allocation.
    fn other_desc(&self, domain: &Domain) -> Desc {
        let others = self.others.lock().unwrap_or_else(PoisonError::into_inner);
        others.iter().find(|mr| mr.domain() == domain).map_or(Desc::NEVER_CACHED, Mr::desc)
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        (self.first, self.others) = Default::default();
        // SAFETY: `construct` allocated `start` with this layout, and no `Buf` is left.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
