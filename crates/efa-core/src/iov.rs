//! A caller's memory, and the only functions that copy into or out of it.

use std::ptr;

use efa_device::{Fault, Reader, Sge, Writer};
use smallvec::SmallVec;

use crate::{Desc, MemoryKind};

/// The most ranges that one operation takes.
pub const IOV_LIMIT: usize = 4;

/// The ranges of one operation.
pub type IovList = SmallVec<[Iov; IOV_LIMIT]>;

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
    /// An inject is finished with the memory on return.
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
    fn read(&self, to: &mut Writer<'_>) -> Result<(), Fault> {
        let (at, len) = (self.as_ptr(), self.len);
        // SAFETY: by `new`, the range is readable while its operation lasts, and is where its
        // descriptor says.
        unsafe {
            if self.desc.may_be_on_gpu() {
                return read_far(at, self.desc, to.take(len))
                    .then_some(())
                    .ok_or(Fault::COPY_FAILED);
            }
            to.put_all(Reader::from_raw(at, len));
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&self, from: &mut Reader<'_>) -> Result<(), Fault> {
        let (at, from) = (self.as_ptr(), from.take_at_most(self.len));
        // SAFETY: by `new`, the range is writable, and ours alone, while its operation lasts, and
        // is where its descriptor says.
        unsafe {
            if self.desc.may_be_on_gpu() {
                return write_far(at, self.desc, from).then_some(()).ok_or(Fault::COPY_FAILED);
            }
            from.copy_to(at);
        }
        Ok(())
    }
}

/// Copies for a region that peers have been granted. Any number of them may use it at once.
impl Iov {
    pub(crate) fn read_shared(&self, to: &mut Writer<'_>) -> Result<(), Fault> {
        if self.desc.may_be_on_gpu() {
            return self.read(to);
        }
        // SAFETY: a granted range stays mapped and readable until its key is revoked.
        unsafe { to.put_shared(self.as_ptr(), self.len) };
        Ok(())
    }

    pub(crate) fn write_shared(&self, from: &mut Reader<'_>) -> Result<(), Fault> {
        if self.desc.may_be_on_gpu() {
            return self.write(from);
        }
        // SAFETY: a range that is granted for writes stays mapped, and no reference covers it, until
        // its key is revoked.
        unsafe { from.take_at_most(self.len).copy_to_shared(self.as_ptr()) };
        Ok(())
    }
}

/// Returns whether it succeeded. Its arguments fit registers, so a caller keeps none in memory.
///
/// # Safety
/// `desc` describes as many readable bytes at `at` as `to` takes.
#[cold]
#[inline(never)]
unsafe fn read_far(at: *mut u8, desc: Desc, mut to: Writer<'_>) -> bool {
    // SAFETY: by the caller.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.read(at.addr(), to).is_ok(),
            None => to.put_all(Reader::from_raw(at, to.remaining())),
        }
    }
    true
}

/// Likewise.
///
/// # Safety
/// `desc` describes as many writable bytes at `at` as `from` has.
#[cold]
#[inline(never)]
unsafe fn write_far(at: *mut u8, desc: Desc, from: Reader<'_>) -> bool {
    // SAFETY: by the caller.
    unsafe {
        match desc.gpu() {
            Some(gpu) => return gpu.write(at.addr(), from).is_ok(),
            None => from.copy_to(at),
        }
    }
    true
}

/// Ranges seen as one run of bytes. Each copy is finished with their memory on return.
pub trait Iovs {
    /// How many bytes there are.
    fn total(&self) -> usize;

    /// The non-empty pieces of the `len` bytes from `offset`, as far as they exist.
    fn parts(&self, offset: usize, len: usize) -> impl Iterator<Item = Iov>;

    /// Copies `len` bytes from `offset` into a packet. Only an accelerator's memory can fail, with
    /// [`Fault::COPY_FAILED`].
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault>;

    /// Copies a packet's payload to `offset`, dropping what does not fit. It fails likewise.
    fn copy_in(&self, offset: usize, from: Reader<'_>) -> Result<(), Fault>;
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
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        match self {
            [only] => only.clip(offset, len).read(to),
            _ => self.parts(offset, len).try_for_each(|part| part.read(to)),
        }
    }

    #[inline(always)]
    fn copy_in(&self, offset: usize, mut from: Reader<'_>) -> Result<(), Fault> {
        match self {
            [only] => only.clip(offset, from.len()).write(&mut from),
            _ => self.parts(offset, from.len()).try_for_each(|part| part.write(&mut from)),
        }
    }
}
