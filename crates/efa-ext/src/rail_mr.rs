//! One registration for all rails, of memory that the caller manages.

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
    /// # Safety
    /// As for [`Mr::open`].
    pub unsafe fn open(
        domains: &[Domain],
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
    ) -> Result<Self, Error> {
        check_count(domains.len())?;
        // SAFETY: by the caller.
        let mrs = domains.iter().map(|domain| unsafe { Mr::open(domain, at, len, kind, access) });
        Ok(Self { mrs: mrs.collect::<Result<_, _>>()?, addr: at.expose_provenance(), len })
    }

    /// Revokes the keys, after waiting for accesses in progress. Dropping does the same.
    pub fn close(self) {}

    /// What peers name it by.
    pub fn desc(&self) -> RailDesc {
        RailDesc::new(self.addr as u64, self.len as u64, self.mrs.iter().map(Mr::key))
    }

    /// Each domain's registration.
    pub fn mrs(&self) -> &[Mr] {
        &self.mrs
    }

    /// The whole range as each rail knows it. Any operation of the group takes that as one range.
    ///
    /// # Safety
    /// As for [`Iov::new`], for the bytes that the operation names.
    pub unsafe fn iovs(&self) -> impl Deref<Target = [Iov]> + use<> {
        let at = std::ptr::with_exposed_provenance(self.addr);
        // Two rails may have equal keys, and a message must tell this from a range that is repeated.
        let others = self.mrs[1..].iter().map(|mr| mr.desc().alias());
        let descs = [self.mrs[0].desc()].into_iter().chain(others);
        // SAFETY: by the caller.
        descs.map(|desc| unsafe { Iov::new(at, self.len, desc) }).collect::<IovList>()
    }
}
