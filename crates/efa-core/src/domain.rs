//! One device, and the memory registered with it.

use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use efa_device::{Access, Device, Fault, Reader, Writer};
use rustc_hash::FxHashMap;

use crate::{Error, Fabric, Iov, Iovs, Settings};

/// One device, and the memory registered with it. Clones are the same domain.
#[derive(Clone, Debug)]
pub struct Domain(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    device: Arc<dyn Device>,
    settings: Settings,
    /// By remote key. An access holds the read lock, so a revocation waits for it.
    grants: RwLock<FxHashMap<u64, Grant>>,
}

/// What a key lets peers do.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) memory: Iov,
    pub(crate) access: Access,
}

impl Domain {
    /// Opens the device called `name`, or the fabric's first.
    pub fn open(fabric: &Fabric, name: Option<&str>) -> Result<Self, Error> {
        let (device, settings) = (fabric.device(name)?, fabric.settings().clone());
        Ok(Self(Arc::new(Inner { device, settings, grants: RwLock::default() })))
    }

    /// Closes this handle, as dropping does. What was opened on the domain keeps it alive.
    pub fn close(self) {}

    /// Its device.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.0.device
    }

    /// The settings of its fabric.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Carries out a peer's write of `bytes` at the address `to`, if `key` allows it.
    pub fn remote_write(&self, key: u64, to: u64, bytes: Reader<'_>) -> Result<(), Fault> {
        self.with_granted(key, to, bytes.len(), Access::REMOTE_WRITE, |iov| iov.copy_in(0, bytes))
    }

    /// Carries out a peer's read of `len` bytes at the address `from`, if `key` allows it.
    pub fn remote_read(
        &self,
        key: u64,
        from: u64,
        len: usize,
        to: &mut Writer<'_>,
    ) -> Result<(), Fault> {
        self.with_granted(key, from, len, Access::REMOTE_READ, |iov| iov.copy_out(0, len, to))
    }

    fn with_granted(
        &self,
        key: u64,
        addr: u64,
        len: usize,
        access: Access,
        copy: impl FnOnce(&[Iov]),
    ) -> Result<(), Fault> {
        let grants = self.0.grants.read().unwrap_or_else(PoisonError::into_inner);
        let granted = grants.get(&key).filter(|grant| grant.access.contains(access));
        let part = granted.and_then(|Grant { memory, .. }| {
            memory.part(usize::try_from(addr).ok()?.checked_sub(memory.addr())?, len)
        });
        part.map(|part| copy(&[part])).ok_or(Fault::BAD_REMOTE_KEY)
    }

    pub(crate) fn grants(&self) -> RwLockWriteGuard<'_, FxHashMap<u64, Grant>> {
        self.0.grants.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Domain {}
