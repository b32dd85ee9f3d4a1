//! The memory that a call names, here and at its peer.

use efa_core::internal::IovList;
use efa_ext::{Desc, IOV_LIMIT, Iov, RmaIov};
use smallvec::SmallVec;

use crate::abi::*;
use crate::errno::{Result, fail, require};

/// Local memory, in either of C's two forms.
pub trait Buffers: Copy {
    const IS_PRESENT: bool = true;

    /// Their lengths count elements of `unit` bytes.
    ///
    /// # Safety
    /// They are kept as fi_msg(3) demands.
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>>;
}

/// An address, a length and a descriptor.
#[derive(Clone, Copy)]
pub struct One(pub *const u8, pub usize, pub u64);

/// Ranges, their descriptors if there are any, and a count.
#[derive(Clone, Copy)]
pub struct Many(pub Array<iovec>, pub Array<u64>, pub usize);

/// No buffers, which is decided when the call is compiled.
#[derive(Clone, Copy)]
pub struct Absent;

#[inline(always)]
fn bytes(count: usize, unit: usize) -> Result<usize> {
    count.checked_mul(unit).ok_or_else(|| fail(FI_EMSGSIZE, "a count is beyond any memory"))
}

#[inline(always)]
fn check_count(ranges: usize) -> Result {
    require(ranges <= IOV_LIMIT, FI_EINVAL, "there are more ranges than iov_limit")
}

impl Buffers for One {
    #[inline(always)]
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>> {
        let Self(buf, len, desc) = self;
        if buf.is_null() {
            std::hint::cold_path();
            require(len == 0, FI_EINVAL, "a buffer is NULL, but its length is not 0")?;
        }
        // SAFETY: by the caller.
        Ok([unsafe { Iov::new(buf, bytes(len, unit)?, Desc::from_bits(desc)) }])
    }
}

impl Buffers for Many {
    #[inline(always)]
    unsafe fn iovs(self, unit: usize) -> Result<impl AsRef<[Iov]>> {
        let Self(ranges, descs, count) = self;
        check_count(count)?;
        let mut iovs = IovList::new();
        // SAFETY: by the caller.
        unsafe {
            let descs = if descs.is_null() { &[] } else { descs.read(count)? };
            for (index, range) in ranges.read(count)?.iter().enumerate() {
                let desc = descs.get(index).copied().unwrap_or(0);
                iovs.push(One(range.iov_base, range.iov_len, desc).iovs(unit)?.as_ref()[0]);
            }
        }
        Ok(iovs)
    }
}

impl Buffers for Absent {
    const IS_PRESENT: bool = false;

    #[inline(always)]
    unsafe fn iovs(self, _unit: usize) -> Result<impl AsRef<[Iov]>> {
        Ok([])
    }
}

/// The peer's memory, in either of C's two forms.
pub trait Target: Copy {
    /// Given the length of the local buffers in bytes, and that of an element.
    ///
    /// # Safety
    /// An array has the count that comes with it.
    unsafe fn ranges(&self, len: usize, unit: usize) -> Result<impl AsRef<[RmaIov]>>;
}

/// An address and a key. The range is as long as the local buffers.
#[derive(Clone, Copy)]
pub struct At(pub u64, pub u64);

/// Ranges, and their count.
#[derive(Clone, Copy)]
pub struct Ranges(pub Array<fi_rma_iov>, pub usize);

impl Target for At {
    #[inline(always)]
    unsafe fn ranges(&self, len: usize, _unit: usize) -> Result<impl AsRef<[RmaIov]>> {
        Ok([RmaIov { addr: self.0, len: len as u64, key: self.1 }])
    }
}

impl Target for Ranges {
    #[inline(always)]
    unsafe fn ranges(&self, _len: usize, unit: usize) -> Result<impl AsRef<[RmaIov]>> {
        check_count(self.1)?;
        let mut ranges = SmallVec::<[RmaIov; IOV_LIMIT]>::new();
        // SAFETY: by the caller.
        for &fi_rma_iov { addr, len, key } in unsafe { self.0.read(self.1) }? {
            ranges.push(RmaIov { addr, len: bytes(len, unit)? as u64, key });
        }
        Ok(ranges)
    }
}
