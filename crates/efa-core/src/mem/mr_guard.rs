//! A peer's access to registered memory, while it lasts.

use std::sync::RwLockReadGuard;

use efa_device::{Access, Fault, Reader, Sge, Writer};

use crate::atomic::Atomic;
use crate::domain::Grants;
use crate::internal::{IovList, Iovs};
use crate::{Domain, Iov, RmaIov};

/// Ranges that a peer has named and may access, seen as one run of bytes. Closing any region of
/// the domain waits until this is dropped, so keep it for one copy only.
#[derive(Debug)]
pub struct MrGuard<'a> {
    iovs: IovList,
    access: Access,
    _lock: RwLockReadGuard<'a, Grants>,
}

impl<'a> MrGuard<'a> {
    /// Checks the keys, bounds and `access` of ranges that a peer has named.
    #[inline(always)]
    pub fn new(domain: &'a Domain, ranges: &[RmaIov], access: Access) -> Result<Self, Fault> {
        let (grants, mut iovs) = (domain.grants(), IovList::new());
        // An adapter does not look at the key of an empty range either.
        for range in ranges.iter().filter(|range| range.len > 0) {
            iovs.push(grants.part(range, access).ok_or(Fault::BAD_REMOTE_KEY)?);
        }
        Ok(Self { iovs, access, _lock: grants })
    }

    /// None unless `access` is what was checked.
    #[inline(always)]
    fn with(&self, access: Access) -> &[Iov] {
        if self.access.contains(access) { &self.iovs } else { &[] }
    }

    /// See [`Iovs::copy_in`].
    #[inline(always)]
    pub fn copy_in(&self, offset: usize, mut from: Reader<'_>) -> Result<(), Fault> {
        self.with(Access::REMOTE_WRITE)
            .parts(offset, from.len())
            .try_for_each(|part| write_shared(part, &mut from))
    }

    /// See [`Iovs::copy_out`].
    #[inline(always)]
    pub fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.with(Access::REMOTE_READ).parts(offset, len).try_for_each(|part| read_shared(part, to))
    }

    /// The first piece of `len` bytes from `offset`, for an RDMA read to fill. That may outlast
    /// `self`: closing the region revokes the device's key too, which fails the read.
    ///
    /// # Safety
    /// The result serves only as the destination of an RDMA read on the domain's device. Another
    /// use need not check the key, and could reach memory that has been freed.
    ///
    /// ```compile_fail,E0133
    /// fn outlive(granted: efa_core::internal::MrGuard<'_>) -> Option<efa_core::device::Sge> {
    ///     granted.destination(0, 1)
    /// }
    /// ```
    pub unsafe fn destination(&self, offset: usize, len: usize) -> Option<Sge> {
        self.with(Access::REMOTE_WRITE).parts(offset, len).next()?.sge()
    }

    /// Applies `atomic` to each element, and writes the old values to `old`.
    ///
    /// [`Fault::UNSUPPORTED`], with nothing changed, unless each range is whole elements and there
    /// are as many `operands` and `compares` as the operation takes. After [`Fault::COPY_FAILED`] it
    /// may have been applied.
    #[inline]
    pub fn apply(
        &self,
        atomic: Atomic,
        mut operands: Reader<'_>,
        mut compares: Reader<'_>,
        mut old: Option<&mut Writer<'_>>,
    ) -> Result<(), Fault> {
        let iovs = self.with(atomic.access());
        let (size, len) = (atomic.datatype.size(), self.iovs.total());
        let fits = |bytes: &Reader<'_>, is_taken: bool| !is_taken || bytes.len() >= len;
        let is_whole = iovs.total() == len && iovs.iter().all(|iov| iov.size() % size == 0);
        if !is_whole
            || !fits(&operands, atomic.op.has_operand())
            || !fits(&compares, atomic.op.has_compare())
        {
            return Err(Fault::UNSUPPORTED);
        }
        for iov in iovs {
            atomic.apply(iov, &mut operands, &mut compares, old.as_deref_mut())?;
        }
        Ok(())
    }
}

/// Copies out of a range of an [`MrGuard`], which other peers may be using at the same time.
fn read_shared(part: Iov, to: &mut Writer<'_>) -> Result<(), Fault> {
    if part.desc().may_be_on_gpu() {
        return part.read(to);
    }
    // SAFETY: the guard keeps the key from being revoked, and the range is readable until it is.
    unsafe { to.put_shared(part.as_ptr(), part.size()) };
    Ok(())
}

/// Copies into a range of an [`MrGuard`] that was checked for [`Access::REMOTE_WRITE`].
fn write_shared(part: Iov, from: &mut Reader<'_>) -> Result<(), Fault> {
    if part.desc().may_be_on_gpu() {
        return part.write(from);
    }
    // SAFETY: the guard keeps the key from being revoked. Until it is, `Mr::open` requires the
    // range to be mapped and covered by no reference.
    unsafe { from.take_at_most(part.size()).copy_to_shared(part.as_ptr()) };
    Ok(())
}
