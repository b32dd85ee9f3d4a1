//! Which bytes of a region its parts and transfers are using. Each holds a *lease* on them.

use std::ops::Range;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use crate::{Desc, Domain, Error, Iov, MemoryKind, Mr, Region, Segment};

/// The bytes of a lease.
#[derive(Debug)]
pub(super) enum Extent {
    /// Those of a part.
    Range(Range<usize>),
    /// The local side of a transfer.
    Segments(Arc<[Segment]>),
}

/// The leases of one region, each with whether it changes its bytes.
#[derive(Debug, Default)]
pub(super) struct Leases {
    parts: Slab<(Extent, bool)>,
    /// These are not checked against each other, since a transfer makes no reference to its bytes.
    transfers: Slab<(Extent, bool)>,
}

impl Leases {
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.transfers.is_empty()
    }

    pub(super) fn has_parts(&self) -> bool {
        !self.parts.is_empty()
    }

    fn insert(&mut self, extent: Extent, writes: bool) -> Result<usize, Error> {
        let conflicts = |(_, (other, other_writes)): (_, &(Extent, bool))| {
            (writes || *other_writes) && extent.overlaps(other)
        };
        if self.parts.iter().any(conflicts) {
            return Err(Error::invalid("a part of the region has locked some of these bytes"));
        }
        match extent {
            Extent::Segments(_) => Ok(self.transfers.insert((extent, writes))),
            _ if self.transfers.iter().any(conflicts) => {
                Err(Error::invalid("a transfer that has not drained uses some of these bytes"))
            }
            _ => Ok(self.parts.insert((extent, writes))),
        }
    }
}

impl Extent {
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(one), Self::Range(other)) => {
                one.start.max(other.start) < one.end.min(other.end)
            }
            (range @ Self::Range(_), Self::Segments(all))
            | (Self::Segments(all), range @ Self::Range(_)) => {
                all.iter().any(|it| range.overlaps(&Self::Range(it.local..it.local + it.len)))
            }
            (Self::Segments(_), Self::Segments(_)) => false,
        }
    }
}

/// Keeps a region open, and some of its bytes from conflicting uses, until it is dropped.
#[derive(Debug)]
pub struct Lease {
    region: Region,
    key: usize,
    is_part: bool,
    /// The range of a part, or else the whole region.
    pub(super) at: usize,
    pub(super) len: usize,
    pub(super) kind: MemoryKind,
    descs: SmallVec<[Desc; 4]>,
}

impl Lease {
    /// Locks the local side of `segments` against parts, for a transfer that reads or `fills` them.
    /// They are in bounds.
    ///
    /// # Errors
    /// Those of [`Region::part`] or [`Region::part_mut`].
    pub fn construct_with_segments(
        region: &Region,
        segments: Arc<[Segment]>,
        fills: bool,
    ) -> Result<Self, Error> {
        Self::construct(region, Extent::Segments(segments), fills)
    }

    pub(super) fn construct(region: &Region, extent: Extent, writes: bool) -> Result<Self, Error> {
        let (range, is_part) = match &extent {
            Extent::Range(range) => (range.clone(), true),
            Extent::Segments(_) => (0..region.size(), false),
        };
        if range.start > range.end || range.end > region.size() {
            let why = format!("bytes {range:?} are not within the {} of the region", region.size());
            return Err(Error::invalid(why));
        }
        region.with_open(|open| {
            if writes && !open.memory.is_writable {
                return Err(Error::invalid("the region is read-only"));
            }
            let key = open.leases.insert(extent, writes)?;
            let (at, len) = (open.memory.at.expose_provenance() + range.start, range.len());
            let (kind, descs) = (open.memory.kind, open.local.iter().map(Mr::desc).collect());
            Ok(Self { region: region.clone(), key, is_part, at, len, kind, descs })
        })
    }

    /// Returns the region.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Returns the range of a part, or else the whole region, for an endpoint of `domain`.
    ///
    /// # Errors
    /// The region is not registered with `domain`.
    ///
    /// # Safety
    /// The lease outlives each operation on the result. That uses only the leased bytes, and writes
    /// them only if the lease does.
    pub unsafe fn iov(&self, domain: &Domain) -> Result<Iov, Error> {
        let index = self.region.domains().iter().position(|other| other == domain);
        let why = "the region is not registered with the domain of this endpoint";
        let desc = self.descs[index.ok_or_else(|| Error::invalid(why))?];
        // SAFETY: the lease keeps the region open, and keeps conflicting references from its bytes.
        Ok(unsafe { Iov::new(std::ptr::with_exposed_provenance(self.at), self.len, desc) })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = self.region.with_open(|open| {
            let Leases { parts, transfers } = &mut open.leases;
            Ok(if self.is_part { parts } else { transfers }.remove(self.key))
        });
    }
}
