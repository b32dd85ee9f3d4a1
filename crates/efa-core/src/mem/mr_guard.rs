//! Checked access to registered memory on behalf of a peer, for emulated RMA and atomics.

use std::sync::RwLockReadGuard;

use efa_device::{Access, Fault, Reader, Writer};

use crate::atomic::Atomic;
use crate::domain::Grants;
use crate::internal::{IovList, Iovs};
use crate::{Domain, Iov, RmaIov};

/// Ranges that a peer named and may access, as one run of bytes. Closing any region of the domain
/// blocks until the guard is dropped, so hold it for one copy only.
#[derive(Debug)]
pub struct MrGuard<'a> {
    iovs: IovList,
    access: Access,
    _lock: RwLockReadGuard<'a, Grants>,
}

impl<'a> MrGuard<'a> {
    /// Checks the keys, bounds and `access` of ranges that a peer has named.
    ///
    /// # Errors
    /// [`Fault::BAD_REMOTE_KEY`] if any check fails.
    #[inline(always)]
    pub fn new(domain: &'a Domain, ranges: &[RmaIov], access: Access) -> Result<Self, Fault> {
        let (grants, mut iovs) = (domain.grants(), IovList::new());
        // Like an adapter, this ignores the key of an empty range.
        for range in ranges.iter().filter(|range| range.len > 0) {
            iovs.push(grants.part(range, access).ok_or(Fault::BAD_REMOTE_KEY)?);
        }
        Ok(Self { iovs, access, _lock: grants })
    }

    /// Returns the ranges, or none if they were not checked for `access`.
    #[inline]
    pub(super) fn with(&self, access: Access) -> &[Iov] {
        if self.access.contains(access) { &self.iovs } else { &[] }
    }

    /// Copies `from` into the ranges at `offset`, dropping what does not fit.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy to GPU memory fails.
    #[inline(always)]
    pub fn copy_in(&self, offset: usize, mut from: Reader<'_>) -> Result<(), Fault> {
        for part in self.with(Access::REMOTE_WRITE).parts(offset, from.len()) {
            write_shared(part, &mut from)?;
        }
        Ok(())
    }

    /// Copies `len` bytes at `offset` out of the ranges.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy from GPU memory fails.
    #[inline]
    pub fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.with(Access::REMOTE_READ).parts(offset, len).try_for_each(|part| read_shared(part, to))
    }

    /// A cheap test: `false` means that every range is host memory.
    #[inline]
    pub fn may_be_on_gpu(&self) -> bool {
        self.iovs.may_be_on_gpu()
    }

    /// Returns the ranges, for the adapter to access as they were checked. Its request may outlast
    /// the guard: closing the region deregisters it, which fails the request.
    ///
    /// # Safety
    /// The bytes of the result are accessed only by work requests of an adapter or a simulator on the
    /// domain, which check the lkey. Other uses could reach freed memory.
    ///
    /// ```compile_fail,E0133
    /// fn outlive(granted: efa_core::internal::MrGuard<'_>) -> efa_core::Iov {
    ///     granted.ranges()[0]
    /// }
    /// ```
    pub unsafe fn ranges(&self) -> &[Iov] {
        &self.iovs
    }

    /// Applies `atomic` to each element, and writes the old values to `old`.
    ///
    /// # Errors
    /// [`Fault::UNSUPPORTED`], with nothing changed, if a range is not whole elements or `operands`
    /// or `compares` is short. After [`Fault::COPY_FAILED`] the atomic may have been applied.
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

/// Copies out of a range of an [`MrGuard`] or a stager, which other peers may be using at the same time.
pub(super) fn read_shared(part: Iov, to: &mut Writer<'_>) -> Result<(), Fault> {
    if part.desc().may_be_on_gpu() {
        return part.read(to);
    }
    // SAFETY: the guard keeps the key from being revoked, and the range is readable until it is.
    unsafe { to.put_shared(part.as_ptr(), part.size()) };
    Ok(())
}

/// Copies into a range of an [`MrGuard`] or a stager that was checked for [`Access::REMOTE_WRITE`].
pub(super) fn write_shared(part: Iov, from: &mut Reader<'_>) -> Result<(), Fault> {
    if part.desc().may_be_on_gpu() {
        return part.write(from);
    }
    // SAFETY: the guard keeps the key from being revoked. Until it is, `Mr::open` requires the
    // range to be mapped and covered by no reference.
    unsafe { from.take_at_most(part.size()).copy_to_shared(part.as_ptr()) };
    Ok(())
}
