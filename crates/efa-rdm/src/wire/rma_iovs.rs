//! The array of `efa_rma_iov` in a one-sided or long-read REQ packet (section 3.3).

use std::ops::Deref;

use efa_core::{IOV_LIMIT, RmaIov};
use efa_device::Reader;

use super::Malformed;
use super::header::{In, Out};

/// Storage for the ranges of a header. A fast path uses `[RmaIov; 1]`, which stays in registers.
pub(crate) trait RmaIovArray: AsRef<[RmaIov]> + Copy {
    /// Parses `count` ranges, and fails if this type cannot hold that many.
    fn parse(count: u32, packet: &mut Reader<'_>) -> Result<Self, Malformed>;

    /// Returns the total length, or `None` if that overflows `usize`.
    #[inline]
    fn size(&self) -> Option<usize> {
        self.as_ref()
            .iter()
            .try_fold(0_usize, |total, iov| total.checked_add(iov.len.try_into().ok()?))
    }

    #[inline]
    fn count(&self) -> u32 {
        self.as_ref().len() as u32
    }

    #[inline(always)]
    fn emit(&self, out: &mut impl Out) {
        for iov in self.as_ref() {
            out.put_u64(iov.addr);
            out.put_u64(iov.len);
            out.put_u64(iov.key);
        }
    }
}

impl RmaIovArray for [RmaIov; 1] {
    #[inline]
    fn parse(count: u32, packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        if count != 1 {
            return Err(Malformed::Field("iov count"));
        }
        Ok([RmaIov { addr: packet.get_u64()?, len: packet.get_u64()?, key: packet.get_u64()? }])
    }
}

impl RmaIovArray for RmaIovs {
    fn parse(count: u32, packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut iovs = [RmaIov::default(); IOV_LIMIT];
        for iov in iovs.get_mut(..count as usize).ok_or(Malformed::Field("iov count"))? {
            [*iov] = RmaIovArray::parse(1, packet)?;
        }
        Ok(Self { iovs, count })
    }
}

/// Up to four [`RmaIov`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RmaIovs {
    iovs: [RmaIov; IOV_LIMIT],
    count: u32,
}

impl RmaIovs {
    /// Collects `iovs`. Returns `None` if there are more than four.
    pub fn new(iovs: impl IntoIterator<Item = RmaIov>) -> Option<Self> {
        let mut list = Self::default();
        for iov in iovs {
            *list.iovs.get_mut(list.count as usize)? = iov;
            list.count += 1;
        }
        Some(list)
    }

    /// Returns a list of one range.
    #[inline]
    pub fn one(iov: RmaIov) -> Self {
        let mut list = Self { count: 1, ..Self::default() };
        list.iovs[0] = iov;
        list
    }

    /// Returns the rest of the range that holds byte `offset` of the whole list.
    pub(crate) fn rest(&self, offset: usize) -> Option<RmaIov> {
        let mut offset = offset as u64;
        let iov = self
            .iter()
            .find(|iov| offset.checked_sub(iov.len).inspect(|&beyond| offset = beyond).is_none())?;
        Some(RmaIov { addr: iov.addr.wrapping_add(offset), len: iov.len - offset, key: iov.key })
    }
}

impl Deref for RmaIovs {
    type Target = [RmaIov];

    #[inline]
    fn deref(&self) -> &[RmaIov] {
        &self.iovs[..self.count as usize]
    }
}

impl AsRef<[RmaIov]> for RmaIovs {
    fn as_ref(&self) -> &[RmaIov] {
        self
    }
}
