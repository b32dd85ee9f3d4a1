//! A caller's memory, and the only two functions that copy into or out of it.

use std::ptr;

use efa_device::{Reader, Sge, Writer};
use smallvec::SmallVec;

/// The most ranges that one operation takes.
pub const IOV_LIMIT: usize = 4;

/// The ranges of one operation.
pub type IovList = SmallVec<[Iov; IOV_LIMIT]>;

/// Where memory is, which decides how it is copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The CPU can read and write it.
    #[default]
    Host,
}

/// Says what kind of memory a range is, and how the device knows it.
///
/// It is a value, not a pointer to its [`Mr`](crate::Mr), so that one which outlives its region
/// makes a request fail instead of dangling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Desc(u64);

impl Desc {
    /// Host memory that is not registered.
    pub const NONE: Self = Self(0);
    /// Likewise, and no registration of it may outlast its operation.
    pub(crate) const NEVER_CACHED: Self = Self(2);
    /// No pointer to an object has it. Some programs pass their `fid_mr` itself, which happens to
    /// work with the C provider, and here counts as no descriptor.
    const REGISTERED: u64 = 1;

    pub(crate) fn new(kind: MemoryKind, lkey: u32) -> Self {
        Self(u64::from(lkey) << 32 | (kind as u64) << 8 | Self::REGISTERED)
    }

    /// From the `void *` that C programs pass, which is null for [`NONE`](Self::NONE).
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// For the `void *` that C programs pass.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The kind of memory.
    #[inline]
    pub fn kind(self) -> MemoryKind {
        MemoryKind::Host
    }

    /// The device's key, if the memory is registered.
    #[inline]
    pub fn lkey(self) -> Option<u32> {
        (self.0 & Self::REGISTERED != 0).then_some((self.0 >> 32) as u32)
    }
}

/// A range of the caller's memory. Making one is the `unsafe` step of every raw operation.
#[derive(Clone, Copy, Debug)]
pub struct Iov {
    addr: usize,
    len: usize,
    desc: Desc,
}

impl Iov {
    /// # Safety
    /// This is libfabric's contract for a buffer. From each call that is given the result until
    /// that operation has completed, was refused, or its endpoint has closed:
    /// - `len` bytes at `at` stay mapped and initialised, and `desc` describes them;
    /// - if the operation reads them, nothing writes them;
    /// - if the operation writes them, they are writable and nothing else uses them.
    ///
    /// An inject, and each method of [`Iovs`], is finished with the memory on return; a
    /// [`Pinned`](crate::Pinned) when it is dropped.
    ///
    /// With [`Desc::NONE`], the range may stay in the domain's registration cache. A peer that was
    /// given it to fetch can then read its pages later too, which on `sim` none may do.
    #[inline]
    pub unsafe fn new(at: *const u8, len: usize, desc: Desc) -> Self {
        Self { addr: at.expose_provenance(), len, desc }
    }

    /// Where it starts.
    #[inline]
    pub fn addr(&self) -> usize {
        self.addr
    }

    /// How many bytes it has.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Its descriptor.
    #[inline]
    pub fn desc(&self) -> Desc {
        self.desc
    }

    /// `len` bytes of it from `offset`, if it has them.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        let inside = len <= self.len.checked_sub(offset)?;
        inside.then(|| Self { addr: self.addr + offset, len, desc: self.desc })
    }

    /// As much of that part as it has.
    #[inline(always)]
    fn clip(&self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { addr: self.addr + offset, len: len.min(self.len - offset), desc: self.desc }
    }

    /// The range for a device to reach by itself, if it is registered.
    #[inline]
    pub fn sge(&self) -> Option<Sge> {
        self.sge_with(self.desc.lkey()?)
    }

    /// The same for a device that [ignores keys](efa_device::Caps::ignores_keys), if the CPU can
    /// read it.
    #[inline]
    pub fn keyless_sge(&self) -> Option<Sge> {
        (self.desc.kind() == MemoryKind::Host).then(|| self.sge_with(0))?
    }

    #[inline]
    fn sge_with(&self, lkey: u32) -> Option<Sge> {
        let len = self.len.try_into().ok()?;
        // SAFETY: an operation completes only after all its requests have, so `new` covers them.
        Some(unsafe { Sge::new(self.as_ptr(), len, lkey) })
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.addr)
    }

    #[inline(always)]
    fn read(&self, to: &mut Writer<'_>) {
        match self.desc.kind() {
            // SAFETY: by `new`, the range is readable while its operation lasts.
            MemoryKind::Host => to.put_all(unsafe { Reader::from_raw(self.as_ptr(), self.len) }),
        }
    }

    #[inline(always)]
    fn write(&self, from: &mut Reader<'_>) {
        match self.desc.kind() {
            // SAFETY: by `new`, the range is writable, and ours alone, while its operation lasts.
            MemoryKind::Host => unsafe { from.take_at_most(self.len).copy_to(self.as_ptr()) },
        }
    }
}

/// Ranges seen as one run of bytes.
pub trait Iovs {
    /// How many bytes there are.
    fn total(&self) -> usize;

    /// The non-empty pieces of the `len` bytes from `offset`, as far as they exist.
    fn parts(&self, offset: usize, len: usize) -> impl Iterator<Item = Iov>;

    /// Copies `len` bytes from `offset` into a packet.
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>);

    /// Copies a packet's payload to `offset`, dropping what does not fit.
    fn copy_in(&self, offset: usize, from: Reader<'_>);
}

impl Iovs for [Iov] {
    #[inline(always)]
    fn total(&self) -> usize {
        self.iter().fold(0, |total, iov| total.saturating_add(iov.len))
    }

    #[inline]
    fn parts(&self, mut offset: usize, mut len: usize) -> impl Iterator<Item = Iov> {
        self.iter().filter_map(move |iov| {
            let part = iov.clip(offset, len);
            (offset, len) = (offset.saturating_sub(iov.len), len - part.len);
            (part.len > 0).then_some(part)
        })
    }

    #[inline(always)]
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) {
        match self {
            [only] => only.clip(offset, len).read(to),
            _ => self.parts(offset, len).for_each(|part| part.read(to)),
        }
    }

    #[inline(always)]
    fn copy_in(&self, offset: usize, mut from: Reader<'_>) {
        match self {
            [only] => only.clip(offset, from.len()).write(&mut from),
            _ => self.parts(offset, from.len()).for_each(|part| part.write(&mut from)),
        }
    }
}
