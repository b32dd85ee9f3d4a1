//! Registered memory of our own, and the packet buffers that are cut from it.

use std::io;
use std::sync::Arc;

use super::unshared::Unshared;
use super::{Mr, Pd};
use crate::{Access, Memory, Reader, Sge, Writer};

const CACHE_LINE: usize = 64;

#[derive(Debug)]
pub struct Chunk {
    /// First, so that the device loses its access before the memory goes.
    mr: Mr,
    map: Unshared,
}

impl Chunk {
    pub fn construct(pd: &Arc<Pd>, len: usize, access: Access) -> io::Result<Self> {
        let map = Unshared::construct(len)?;
        // SAFETY: the mapping outlives the region, and no reference ever covers it.
        let memory = unsafe { Memory::new(map.start(), len, access) };
        Ok(Self { mr: Mr::construct(pd, &memory, access)?, map })
    }

    /// `count` buffers of `size` bytes, under one registration.
    pub fn buffers(pd: &Arc<Pd>, count: usize, size: usize) -> io::Result<Vec<Buffer>> {
        let stride = size.next_multiple_of(CACHE_LINE);
        let chunk = Arc::new(Self::construct(pd, count * stride, Access::LOCAL_WRITE)?);
        let buffer = |index| Buffer {
            at: chunk.map.start().wrapping_add(index * stride),
            size: size as u32,
            lkey: chunk.keys().0,
            _chunk: chunk.clone(),
        };
        Ok((0..count).map(buffer).collect())
    }

    /// The local key and the remote one.
    pub fn keys(&self) -> (u32, u32) {
        self.mr.keys()
    }
}

/// Room for one packet. Lengths beyond its size are cut short.
#[derive(Debug)]
pub struct Buffer {
    at: *mut u8,
    size: u32,
    lkey: u32,
    _chunk: Arc<Chunk>,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Buffer {}

impl Buffer {
    #[inline(always)]
    pub fn writer(&mut self, len: u32) -> Writer<'_> {
        // Not cut short, so that the compiler knows that a header fits.
        assert!(len <= self.size, "the buffer was chosen for the packet");
        // SAFETY: the range is in the chunk, which no reference covers.
        unsafe { Writer::from_raw(self.at, len as usize) }
    }

    #[inline(always)]
    pub fn reader(&self, len: u32) -> Reader<'_> {
        // SAFETY: the range is in the chunk, which started as zeros.
        unsafe { Reader::from_raw(self.at, len.min(self.size) as usize) }
    }

    #[inline(always)]
    pub fn sge(&self, len: u32) -> Sge {
        // SAFETY: the key dies before the memory, and we see it only through readers and writers,
        // which allow for changes by others.
        unsafe { Sge::new(self.at, len.min(self.size), self.lkey) }
    }

    /// Copies `tail`, which is about to be posted, behind the first `len` bytes, and returns both.
    #[cold]
    pub fn join(&mut self, len: u32, tail: Sge) -> Sge {
        let (from, whole) = (std::ptr::with_exposed_provenance(tail.addr()), len + tail.size());
        assert!(len <= whole && whole <= self.size, "the buffer was chosen for both");
        // SAFETY: the tail is mapped while it is posted, and there is room for it.
        unsafe { Reader::from_raw(from, tail.size() as usize).copy_to(self.at.add(len as usize)) };
        self.sge(whole)
    }

    #[inline(always)]
    pub(super) fn raw(&self, len: u32) -> (*mut u8, usize) {
        (self.at, len.min(self.size) as usize)
    }
}
