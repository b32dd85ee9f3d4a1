//! Registered memory that this backend allocates, and the packet buffers that are cut from it.

use std::sync::Arc;
use std::{io, mem, ptr};

use efa_ibv::sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use efa_ibv::{ForkSafety, Mr, NARROW_INLINE, Payload, Pd, Region};
use efa_os::process::Owner;
use memmap2::{Advice, MmapOptions, MmapRaw};

use super::advice;
use crate::cache::LINE;
use crate::{Error, Reader, Sge, Writer};

/// The size of the huge pages that are asked for.
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed, registered pages. A `fork` neither copies them nor takes them from the parent.
#[derive(Debug)]
pub struct Chunk {
    /// Declared first, so that the device loses its access before the memory is unmapped.
    pub mr: Mr,
    map: Option<MmapRaw>,
    owner: Owner,
}

impl Chunk {
    /// Allocates `len` bytes, and registers them with the `IBV_ACCESS_*` flags `access`.
    pub fn construct(pd: &Arc<Pd>, len: usize, access: u32) -> io::Result<Self> {
        Self::register(pd, MmapOptions::new().len(len), access)
    }

    /// Allocates at least `len` bytes in huge pages, unless more than an eighth would be wasted.
    fn in_huge_pages(pd: &Arc<Pd>, len: usize, access: u32) -> Option<Self> {
        let whole = len.next_multiple_of(HUGE_PAGE);
        // libibverbs hides memory from forked children in units of small pages.
        (whole - len <= whole / 8 && ForkSafety::get() != ForkSafety::Hidden).then_some(())?;
        Self::register(
            pd,
            MmapOptions::new().len(whole).huge(Some(HUGE_PAGE.ilog2() as u8)),
            access,
        )
        .inspect_err(|error| tracing::debug!("no huge pages for {whole} bytes: {error}"))
        .ok()
    }

    fn register(pd: &Arc<Pd>, options: &MmapOptions, access: u32) -> io::Result<Self> {
        let map = MmapRaw::from(options.map_anon()?);
        map.advise(Advice::DontFork)?;
        let start = map.as_mut_ptr().expose_provenance();
        // SAFETY: the mapping outlives the region, and no reference ever covers it.
        let mr = unsafe {
            Mr::construct(pd, Region { range: start..start + map.len(), dmabuf: None }, access)
        }?;
        Ok(Self { mr, map: Some(map), owner: Owner::default() })
    }

    /// Returns how many buffers of `size` bytes to add to a queue at a time, at most. Registering
    /// them blocks the caller, and they should not spill over a huge page.
    pub fn step(size: usize) -> usize {
        (HUGE_PAGE / size.next_multiple_of(LINE).max(1)).clamp(1, 256)
    }

    /// Allocates `count` buffers of `size` bytes under one registration.  Each starts a whole line.
    pub fn buffers(
        pd: &Arc<Pd>,
        count: usize,
        size: usize,
        huge_pages: bool,
    ) -> Result<Vec<Buffer>, Error> {
        let stride = size.next_multiple_of(LINE);
        let (len, access) = (count * stride, IBV_ACCESS_LOCAL_WRITE);
        let huge = huge_pages.then(|| Self::in_huge_pages(pd, len, access)).flatten();
        let chunk = huge.map_or_else(|| Self::construct(pd, len, access), Ok);
        let chunk = Arc::new(chunk.map_err(advice::memory)?);
        let start = chunk.map.as_ref().map_or(ptr::null_mut(), MmapRaw::as_mut_ptr);
        let buffer = |index| Buffer {
            at: start.wrapping_add(index * stride),
            size: size as u32,
            lkey: chunk.mr.keys().0,
            _chunk: chunk.clone(),
        };
        Ok((0..count).map(buffer).collect())
    }
}

impl Drop for Chunk {
    /// A forked child never had the mapping, and may have put other memory at its addresses.
    fn drop(&mut self) {
        if !self.owner.is_this_process() {
            mem::forget(self.map.take());
        }
    }
}

/// Room for one packet. Lengths beyond its size are truncated.
#[derive(Debug)]
pub struct Buffer {
    at: *mut u8,
    size: u32,
    lkey: u32,
    _chunk: Arc<Chunk>,
}

// SAFETY: `at` points into the chunk that the buffer keeps alive, which belongs to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    #[inline]
    pub fn writer(&mut self, len: u32) -> Writer<'_> {
        // An assertion rather than truncation, so that the compiler knows that a header fits.
        assert!(len <= self.size, "the buffer was chosen for the packet");
        // SAFETY: the range is in the chunk, which no reference covers.
        unsafe { Writer::from_raw(self.at, len as usize) }
    }

    #[inline]
    pub fn reader(&self, len: u32) -> Reader<'_> {
        // SAFETY: the range is in the chunk, which was initialised with zeros.
        unsafe { Reader::from_raw(self.at, len.min(self.size) as usize) }
    }

    #[inline]
    pub fn sge(&self, len: u32) -> ibv_sge {
        let addr = self.at.expose_provenance() as u64;
        ibv_sge { addr, length: len.min(self.size), lkey: self.lkey }
    }

    /// Copies `tail` in after the first `len` bytes, and returns one element that covers both.
    #[cold]
    pub fn append(&mut self, len: u32, tail: Sge) -> ibv_sge {
        let (from, whole) = (ptr::with_exposed_provenance(tail.addr()), len + tail.size());
        assert!(len <= whole && whole <= self.size, "the buffer was chosen for both");
        // SAFETY: `Sge::new` keeps the tail mapped during its post, and there is room for it.
        unsafe { Reader::from_raw(from, tail.size() as usize).copy_to(self.at.add(len as usize)) };
        self.sge(whole)
    }

    /// Zeroes the bytes that a WQE of 64 bytes takes along with a shorter inline payload.
    #[inline(always)]
    pub fn clear_inline(&mut self) {
        // SAFETY: the buffer starts a whole line of the chunk, which no reference covers.
        unsafe { self.at.cast::<[u8; NARROW_INLINE]>().write([0; _]) }
    }

    /// Returns the first `len` bytes, for a WQE to hold.
    #[inline(always)]
    pub fn inline(&self, len: u32) -> Payload {
        Payload::Inline(self.at, len)
    }

    /// Returns a buffer of no bytes, with this one's lkey.
    pub fn emptied(&self) -> Self {
        Self { size: 0, _chunk: self._chunk.clone(), ..*self }
    }

    /// Returns an element that covers the whole buffer.
    pub fn whole(&self) -> ibv_sge {
        self.sge(self.size)
    }
}
