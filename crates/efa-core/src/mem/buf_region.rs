//! An allocation that this library owns and registers.

use std::sync::{Mutex, PoisonError};

use efa_device::{Access, Backend};

use super::allocation::Allocation;
use super::mr::MIN_MAPPED_MESSAGE;
use crate::{Desc, Domain, Error, MemoryKind, Mr};

/// Zeroed host memory, registered with one or more domains. [`Buf`](crate::Buf)s divide it up.
#[derive(Debug)]
pub(crate) struct BufRegion {
    /// Kept outside `others`, so that the common lookup takes no lock.
    first: Mr,
    others: Mutex<Vec<Mr>>,
    /// Declared last, so that it is freed after the registrations are closed.
    memory: Allocation,
}

impl BufRegion {
    /// Only what can hold a long message is worth the system calls that let peers map it.
    pub(crate) fn construct(domain: &Domain, len: usize) -> Result<Self, Error> {
        let is_mappable = len >= MIN_MAPPED_MESSAGE && has_local_peers(domain);
        Self::with(domain, Allocation::construct(len, is_mappable)?)
    }

    fn with(domain: &Domain, memory: Allocation) -> Result<Self, Error> {
        Ok(Self { first: mr(&memory, domain)?, others: Mutex::default(), memory })
    }

    /// Returns a region of `len` bytes that peers can map, if this one could be replaced by it.
    pub(crate) fn mappable_replacement(&mut self, len: usize) -> Option<Self> {
        let has_one_domain = self.others.get_mut().is_ok_and(|others| others.is_empty());
        let domain = self.first.domain();
        (has_one_domain && !self.memory.is_mappable() && has_local_peers(domain)).then_some(())?;
        let memory = Allocation::construct(len, true).ok().filter(Allocation::is_mappable)?;
        Self::with(domain, memory).ok()
    }

    pub(crate) fn register(&self, domain: &Domain) -> Result<(), Error> {
        if self.desc(domain).lkey().is_none() {
            let mr = mr(&self.memory, domain)?;
            self.others.lock().unwrap_or_else(PoisonError::into_inner).push(mr);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn desc(&self, domain: &Domain) -> Desc {
        if self.first.domain() == domain { self.first.desc() } else { self.other_desc(domain) }
    }

    /// Unregistered means `NEVER_CACHED`: a cached key would let a peer read the next allocation.
    fn other_desc(&self, domain: &Domain) -> Desc {
        let others = self.others.lock().unwrap_or_else(PoisonError::into_inner);
        others.iter().find(|mr| mr.domain() == domain).map_or(Desc::NEVER_CACHED, Mr::desc)
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.memory.start()
    }
}

fn mr(memory: &Allocation, domain: &Domain) -> Result<Mr, Error> {
    // SAFETY: a region closes every registration before it frees the memory. Peers get no access: a
    // long send gives its own bytes a key, until it completes.
    unsafe {
        Mr::open(domain, memory.start(), memory.size(), MemoryKind::Host, Access::LOCAL_WRITE)
    }
}

fn has_local_peers(domain: &Domain) -> bool {
    match domain.device().attr().backend {
        Backend::Shm => true,
        Backend::Sim => false,
        _ => domain.settings().enable_shm_transfer,
    }
}
