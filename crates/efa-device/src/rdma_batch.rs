//! Many RDMA requests between one local and one remote region.

use std::ops::Range;

use crate::{Qp, Remote, Route, Sge};

/// A run of bytes, by its offsets in the local buffer and in the peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// The offset in the local buffer.
    pub local: usize,
    /// The offset in the peer's region.
    pub remote: usize,
    /// The length in bytes.
    pub len: usize,
}

/// The reads or the writes for [`Qp::rdma_all`].
#[derive(Clone, Copy, Debug)]
pub struct RdmaBatch<'a> {
    /// The address and the length of the local region, and its key.
    local: (usize, usize, u32),
    pub(crate) remote: Remote,
    pub(crate) segments: &'a [Segment],
    pub(crate) is_read: bool,
    pub(crate) immediate: Option<u32>,
}

impl<'a> RdmaBatch<'a> {
    /// Describes a request for each of `segments`. Each write has the `immediate`.
    ///
    /// # Safety
    /// Those of the segments that are within `local` meet the contract of [`Sge::new`], with `lkey`.
    #[allow(unsafe_code)]
    pub unsafe fn new(
        (local, lkey): (Range<usize>, u32),
        remote: Remote,
        segments: &'a [Segment],
        (is_read, immediate): (bool, Option<u32>),
    ) -> Self {
        Self { local: (local.start, local.len(), lkey), remote, segments, is_read, immediate }
    }

    /// Returns both ends of one of the segments, unless it is out of bounds or has not 1 to `max` bytes.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn request(&self, segment: &Segment, max: u32) -> Option<(Sge, Remote)> {
        let (&Segment { local, remote, len }, (start, size, lkey)) = (segment, self.local);
        (len.wrapping_sub(1) < max as usize && len <= size.checked_sub(local)?).then_some(())?;
        let here = std::ptr::with_exposed_provenance_mut(start + local);
        let there = Remote { addr: self.remote.addr.wrapping_add(remote as u64), ..self.remote };
        // SAFETY: `new` vouches for a segment that is in bounds.
        Some((unsafe { Sge::new(here, len as u32, lkey) }, there))
    }

    /// Posts the requests one at a time.
    pub(crate) fn post_each(self, qp: &mut impl Qp, route: &Route, token: u64) -> usize {
        let is_posted = |segment: &&Segment| match self.request(segment, u32::MAX) {
            Some((here, there)) if self.is_read => qp.read(route, here, there, token).is_ok(),
            Some((here, there)) => qp.write(route, here, there, self.immediate, token).is_ok(),
            None => false,
        };
        self.segments.iter().take_while(is_posted).count()
    }
}
