//! One registration for all rails (adapters) of a rail group, of memory that the caller manages.

use std::ops::Deref;

use crate::rail_names::check_count;
use crate::{Access, Domain, Error, Iov, MemoryKind, Mr, RailDesc};
use efa_core::internal::IovList;

/// A range that is registered with each domain of a [`RawRails`](crate::RawRails).
///
/// [`Buf`](crate::Buf) and [`Window`](crate::Window) are the safe ways to have one.
#[derive(Debug)]
pub struct RailMr {
    mrs: Vec<Mr>,
    addr: usize,
    len: usize,
}

impl RailMr {
    /// Registers `len` bytes at `at` with each of `domains`.
    ///
    /// # Errors
    /// There are not 1 to 64 domains, or [`Mr::open`] fails on one.
    ///
    /// # Safety
    /// The bytes are memory of this `kind`, and stay mapped until the region is closed. With
    /// [`Access::REMOTE_WRITE`], no reference covers them until then.
    pub unsafe fn open(
        domains: &[Domain],
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
    ) -> Result<Self, Error> {
        check_count(domains.len())?;
        // SAFETY: `Mr::open` has this function's contract, and each `Mr` closes with the result.
        let mrs = domains.iter().map(|domain| unsafe { Mr::open(domain, at, len, kind, access) });
        Ok(Self { mrs: mrs.collect::<Result<_, _>>()?, addr: at.expose_provenance(), len })
    }

    /// Revokes the keys, after waiting for accesses in progress. Dropping does the same.
    pub fn close(self) {}

    /// Returns the descriptor that peers use for the region.
    pub fn desc(&self) -> RailDesc {
        RailDesc::new(self.addr as u64, self.len as u64, self.mrs.iter().map(Mr::key))
    }

    /// Returns each domain's registration.
    pub fn mrs(&self) -> &[Mr] {
        &self.mrs
    }

    /// Returns the whole range once per rail. The group's operations treat the list as one range.
    ///
    /// # Safety
    /// The contract of [`Iov::new`] holds for the bytes that each operation names.
    pub unsafe fn iovs(&self) -> impl Deref<Target = [Iov]> + use<> {
        let at = std::ptr::with_exposed_provenance(self.addr);
        // Two rails may have equal lkeys. Aliases let a send tell this list from a repeated range.
        let others = self.mrs[1..].iter().map(|mr| mr.desc().alias());
        let descs = [self.mrs[0].desc()].into_iter().chain(others);
        // SAFETY: each `desc` describes this range, and the caller keeps the bytes in use valid.
        descs.map(|desc| unsafe { Iov::new(at, self.len, desc) }).collect::<IovList>()
    }
}
