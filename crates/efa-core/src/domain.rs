//! The domain (`fid_domain`), and its table of *grants*: the memory that each remote key opens.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use efa_device::internal::KeyTable;
use efa_device::{Access, Device};
use rustc_hash::FxHashMap;

use crate::mem::hmem;
use crate::mem::mr_cache::MrCache;
use crate::{Desc, Error, Fabric, Iov, RmaIov, Settings};

/// One device, and the memory registered with it. Clones share one domain.
#[derive(Clone, Debug)]
pub struct Domain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    device: Arc<dyn Device>,
    settings: Settings,
    /// A peer's access holds the read lock, so revoking a key waits for it.
    grants: RwLock<Grants>,
    /// A copy of the grants in shared memory, for peers on this host that do their own RMA.
    key_table: KeyTable,
    mr_cache: MrCache,
    /// A region has been staged.
    has_staged: AtomicBool,
}

#[derive(Debug, Default)]
pub(crate) struct Grants {
    by_key: FxHashMap<u64, Grant>,
    keys_by_desc: FxHashMap<Desc, u64>,
}

/// The memory and the access that one remote key gives.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) memory: Iov,
    pub(crate) access: Access,
}

impl Domain {
    /// Opens the device called `name`, or the fabric's first.
    ///
    /// # Errors
    /// [`Error::Invalid`] if no device has that name, or `read_segment_size` is 0.
    pub fn open(fabric: &Fabric, name: Option<&str>) -> Result<Self, Error> {
        fabric.settings().check()?;
        let (device, settings) = (fabric.device(name)?, fabric.settings().clone());
        let mr_cache = MrCache::construct(&*device, &settings);
        let (grants, key_table, has_staged) = Default::default();
        Ok(Self(Arc::new(Inner { device, settings, grants, key_table, mr_cache, has_staged })))
    }

    /// Closes this handle, as dropping does. Objects opened on the domain keep it alive.
    pub fn close(self) {}

    /// Returns the domain's device.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.0.device
    }

    /// Returns the settings of the domain's fabric.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Whether accelerator memory is known to be staged: a region has been, or `FI_HMEM_DISABLE_P2P`
    /// is set.
    pub fn stages_memory(&self) -> bool {
        self.0.has_staged.load(Relaxed) || hmem::is_p2p_disabled()
    }

    pub(crate) fn record_staged_region(&self) {
        self.0.has_staged.store(true, Relaxed);
    }

    pub(crate) fn key_table(&self) -> &KeyTable {
        &self.0.key_table
    }

    pub(crate) fn mr_cache(&self) -> &MrCache {
        &self.0.mr_cache
    }

    #[inline]
    pub(crate) fn grants(&self) -> RwLockReadGuard<'_, Grants> {
        self.0.grants.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the key of the region of `iov`, if that is open, covers `iov` and allows `access`.
    pub(crate) fn key_of(&self, iov: &Iov, access: Access) -> Option<u64> {
        let grants = self.grants();
        let key = *grants.keys_by_desc.get(&iov.desc())?;
        let range = RmaIov { addr: iov.addr() as u64, len: iov.size() as u64, key };
        grants.part(&range, access).map(|_| key)
    }

    pub(crate) fn grant(&self, key: u64, grant: Grant) -> Result<(), Error> {
        let mut grants = self.0.grants.write().unwrap_or_else(PoisonError::into_inner);
        if grants.by_key.contains_key(&key) {
            return Err(Error::invalid("the device gave out a key twice"));
        }
        grants.keys_by_desc.insert(grant.memory.desc(), key);
        grants.by_key.insert(key, grant);
        Ok(())
    }

    pub(crate) fn revoke(&self, key: u64) {
        let mut grants = self.0.grants.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(grant) = grants.by_key.remove(&key) {
            grants.keys_by_desc.remove(&grant.memory.desc());
        }
    }
}

impl Grants {
    #[inline]
    pub(crate) fn part(&self, range: &RmaIov, access: Access) -> Option<Iov> {
        let grant = self.by_key.get(&range.key).filter(|grant| grant.access.contains(access))?;
        let offset = usize::try_from(range.addr).ok()?.checked_sub(grant.memory.addr())?;
        grant.memory.part(offset, range.len.try_into().ok()?)
    }
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Domain {}
