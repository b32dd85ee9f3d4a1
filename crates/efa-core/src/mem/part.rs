//! A locked range of a region, for the program or for an operation.

use std::ops::Deref;
use std::{ptr, slice};

use bytemuck::Pod;
use efa_device::{Access, Reader, Writer};

use super::lease::Lease;
use crate::{Error, MemoryKind, Region};

/// A range of a [`Region`] that nothing of this process changes until the part is dropped. An
/// endpoint or a rail group can send it, or write it to a peer.
///
/// A peer that has a key can write at any time. So a part of a region with `REMOTE_WRITE` lends no
/// slice, and [`values`](Self::values) reads it in place.
#[derive(Debug)]
pub struct Part(pub(crate) Box<Lease>);

/// A range of a [`Region`] that nothing else of this process uses until the part is dropped. An
/// endpoint or a rail group can also receive or read into it.
#[derive(Debug)]
pub struct PartMut(Part);

impl Part {
    pub(super) fn new(lease: Lease) -> Self {
        Self(Box::new(lease))
    }

    /// Returns the length in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Returns the region.
    pub fn region(&self) -> &Region {
        self.0.region()
    }

    /// Borrows the bytes as a slice.
    ///
    /// # Errors
    /// Peers may write the region, it is not host memory, or the range is not a whole number of
    /// aligned `T`s.
    pub fn as_slice<T: Pod>(&self) -> Result<&[T], Error> {
        let (at, count) = self.slice_parts(Access::REMOTE_WRITE)?;
        // SAFETY: the values are aligned and valid. The lease keeps this process from changing
        // them, and no key lets a peer.
        Ok(unsafe { slice::from_raw_parts(at, count) })
    }

    /// Reads the values one at a time, from where they are. A peer's write in progress may show in part.
    ///
    /// # Errors
    /// The region is not host memory, or the range is not a whole number of `T`s.
    pub fn values<T: Pod>(&self) -> Result<impl ExactSizeIterator<Item = T>, Error> {
        let (at, count) = (self.locate(0, self.size())?, self.count::<T>()?);
        Ok((0..count).map(move |index| {
            let mut value = T::zeroed();
            let to = bytemuck::bytes_of_mut(&mut value);
            // SAFETY: the value is inside the part, which the iterator borrows.
            unsafe { Writer::from(to).put_shared(at.add(index * size_of::<T>()), size_of::<T>()) };
            value
        }))
    }

    /// Copies the bytes at `offset` to `to`. A peer's write in progress may show in part.
    ///
    /// # Errors
    /// The region is not host memory, or the bytes end beyond the part.
    pub fn read<T: Pod>(&self, offset: usize, to: &mut [T]) -> Result<(), Error> {
        let len = size_of_val(to);
        let at = self.locate(offset, len)?;
        // SAFETY: the bytes are inside the part, which no mutable reference covers.
        unsafe { Writer::from_raw(to.as_mut_ptr().cast(), len).put_shared(at, len) };
        Ok(())
    }

    fn locate(&self, offset: usize, len: usize) -> Result<*mut u8, Error> {
        if self.0.kind != MemoryKind::Host {
            let why = format!("the processor cannot access {} memory", self.0.kind);
            return Err(Error::Unsupported(why.into()));
        }
        match offset.saturating_add(len) {
            end if end <= self.size() => Ok(ptr::with_exposed_provenance_mut(self.0.at + offset)),
            end => Err(Error::TooLong { len: end, limit: self.size() }),
        }
    }

    fn count<T>(&self) -> Result<usize, Error> {
        let (len, size) = (self.size(), size_of::<T>());
        let why =
            || Error::invalid(format!("{len} bytes are no whole number of {size}-byte values"));
        (len.checked_rem(size) == Some(0)).then(|| len / size).ok_or_else(why)
    }

    /// Returns the start and the length of a slice, unless peers have any of `forbidden`.
    fn slice_parts<T>(&self, forbidden: Access) -> Result<(*mut T, usize), Error> {
        let at = self.locate(0, self.size())?.cast::<T>();
        if self.region().access().intersects(forbidden) {
            let why =
                "peers may access the region during a borrow: use `values`, `read` or `write`";
            return Err(Error::invalid(why));
        } else if !at.is_aligned() {
            return Err(Error::invalid(format!("{at:p} is not aligned for such values")));
        }
        Ok((at, self.count::<T>()?))
    }
}

impl PartMut {
    pub(super) fn new(lease: Lease) -> Self {
        Self(Part::new(lease))
    }

    /// Borrows the bytes as a mutable slice.
    ///
    /// # Errors
    /// Peers may read the region, or [`as_slice`](Part::as_slice) would fail.
    pub fn as_mut_slice<T: Pod>(&mut self) -> Result<&mut [T], Error> {
        let (at, count) = self.0.slice_parts(Access::REMOTE_READ | Access::REMOTE_WRITE)?;
        // SAFETY: the values are aligned, valid and writable. The lease keeps the rest of this
        // process from them, and no key lets a peer reach them.
        Ok(unsafe { slice::from_raw_parts_mut(at, count) })
    }

    /// Copies `from` to the byte `offset`.
    ///
    /// # Errors
    /// The region is not host memory, or the bytes end beyond the part.
    pub fn write<T: Pod>(&mut self, offset: usize, from: &[T]) -> Result<(), Error> {
        let at = self.0.locate(offset, size_of_val(from))?;
        // SAFETY: the bytes are writable and inside the part, which no reference covers.
        unsafe { Reader::from(bytemuck::cast_slice::<T, u8>(from)).copy_to_shared(at) };
        Ok(())
    }
}

impl Deref for PartMut {
    type Target = Part;

    fn deref(&self) -> &Part {
        &self.0
    }
}
