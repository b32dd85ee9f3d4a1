//! What one transfer moves under one grant. It has a *leg* for each pair of regions.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use efa_core::internal::Lease;

use super::link::Class;
use super::record::Count;
use super::request::Target;
use super::shared::Shared;
use super::{Descriptor, Request};
use crate::{Addr, Error, Iov, RmaIov, Segment};

/// The most bytes and pieces behind one doorbell. A share of up to that many bytes is short.
const MAX_BATCH: (usize, usize) = (512 << 10, 128);
/// Fewer bytes are not worth a rail of their own.
const MIN_BATCH: usize = 64 << 10;

/// One way to move a leg's pieces.
#[derive(Debug)]
pub(super) struct Path {
    /// An index into the connection's links.
    pub(super) link: usize,
    pub(super) local: Iov,
    pub(super) remote: RmaIov,
}

#[derive(Debug)]
pub(super) struct Leg {
    /// The local region on each of its rails.
    locals: Vec<(usize, Iov)>,
    pub(super) paths: Vec<Path>,
    _lease: Lease,
}

/// A share is dropped only when no batch of it is in flight, or after the rails.
#[derive(Debug)]
pub(super) struct Share {
    pub(super) transfer: u64,
    pub(super) is_read: bool,
    pub(super) descriptor: Descriptor,
    pub(super) count: Option<Count>,
    pub(super) legs: Vec<Leg>,
    /// The pieces of each leg, and their bytes.
    pub(super) pieces: Arc<[Segment]>,
    leg_bytes: usize,
    /// The legs and their pieces that are still to be posted.
    pub(super) unposted: VecDeque<(usize, Range<usize>)>,
    /// How many batches are in flight.
    pub(super) in_flight: usize,
    /// What the pieces bring, while the target counts them.
    pub(super) immediate: Option<u32>,
    pub(super) is_queued: bool,
    /// Why the share has failed for good.
    pub(super) error: Option<Error>,
    /// Why a batch must be posted again. Nothing is posted until the target has answered `Retry`.
    pub(super) setback: Option<Error>,
    /// A piece that has failed may yet land.
    pub(super) needs_fence: bool,
    pub(super) awaits_answer: bool,
    /// How many retries there have been since a batch succeeded.
    pub(super) retries: u32,
    /// For how many ticks no link has been up.
    pub(super) ticks_without_link: u32,
    pub(super) has_ended: bool,
    pub(super) has_landed: bool,
}

impl Share {
    /// `target` has been checked.
    pub(super) fn construct(
        shared: &Shared,
        transfer: u64,
        request: &Request,
        Target { regions, descriptor, layout, .. }: &Target,
    ) -> Result<Self, Error> {
        let (pieces, mut legs) = (layout.pieces()?, Vec::new());
        for region in regions {
            let lease =
                Lease::construct_with_segments(region, Arc::clone(pieces), request.is_read)?;
            let local = |&(rail, ..): &(usize, Addr, usize)| {
                // SAFETY: the leg holds the lease for as long as a batch is in flight, and batches
                // have only these pieces. They write only if this is a read.
                unsafe { lease.iov(&shared.domains[rail]) }.map(|iov| (rail, iov))
            };
            let locals = shared.rails_of(region)?.iter().map(local).collect::<Result<_, _>>()?;
            legs.push(Leg { locals, paths: Vec::new(), _lease: lease });
        }
        let (grant, pages) = (descriptor.grant(), layout.page_count() * legs.len() as u64);
        let unposted = (0..legs.len()).map(|leg| (leg, 0..pieces.len()));
        Ok(Self {
            transfer,
            is_read: request.is_read,
            descriptor: descriptor.clone(),
            count: request.immediate.map(|immediate| Count { grant, immediate, pages }),
            unposted: unposted.filter(|_| !pieces.is_empty()).collect(),
            legs,
            pieces: Arc::clone(pieces),
            leg_bytes: layout.size(),
            in_flight: 0,
            immediate: None,
            is_queued: false,
            error: None,
            setback: None,
            needs_fence: false,
            awaits_answer: false,
            retries: 0,
            ticks_without_link: 0,
            has_ended: false,
            has_landed: false,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.leg_bytes * self.legs.len()
    }

    pub(super) fn class(&self) -> Class {
        if self.bytes() <= MAX_BATCH.0 { Class::Short } else { Class::Long }
    }

    pub(super) fn can_post(&self) -> bool {
        !self.unposted.is_empty()
            && self.error.is_none()
            && self.setback.is_none()
            && !self.has_landed
    }

    /// Pairs the rails of each local region with those of the remote one, as `keys` has them.
    pub(super) fn find_paths(
        &mut self,
        keys: &Descriptor,
        mut link: impl FnMut(usize, Addr) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        for (leg, region) in self.legs.iter_mut().zip(keys.regions()) {
            let count = leg.locals.len().max(region.keys.len());
            let pairs = leg.locals.iter().cycle().zip(region.keys.iter().cycle()).take(count);
            let path = |(&(rail, local), &(theirs, key)): (&(usize, Iov), &(u8, u64))| {
                let remote = RmaIov { addr: region.addr, len: region.len, key };
                link(rail, keys.rail(theirs)).map(|link| Path { link, local, remote })
            };
            leg.paths = pairs.map(path).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    /// Returns the links that the next batch may take.
    pub(super) fn next_links(&self) -> impl Iterator<Item = usize> {
        let paths = self.unposted.front().into_iter().flat_map(|(leg, _)| &self.legs[*leg].paths);
        paths.map(|path| path.link)
    }

    /// Returns the leg and the pieces of the next batch, which is small enough to leave each path some.
    pub(super) fn next_batch(&self) -> Option<(usize, Range<usize>)> {
        let (leg, range) = self.unposted.front()?;
        let per_path = self.bytes().div_ceil(self.legs[*leg].paths.len().max(1));
        let mean = self.leg_bytes.div_ceil(self.pieces.len());
        let count = (per_path.clamp(MIN_BATCH, MAX_BATCH.0) / mean).clamp(1, MAX_BATCH.1);
        Some((*leg, range.start..range.end.min(range.start + count)))
    }

    /// Records that `count` pieces of the next batch are posted.
    pub(super) fn on_post(&mut self, count: usize) {
        self.unposted[0].1.start += count;
        self.unposted.pop_front_if(|(_, range)| range.start == range.end);
        self.in_flight += 1;
    }
}
