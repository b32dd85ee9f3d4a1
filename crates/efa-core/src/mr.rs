//! The registration of memory that the caller manages.

use efa_device::{Access, Memory, Registration, os};

use crate::domain::Grant;
use crate::{Desc, Domain, Error, Iov, MemoryKind};

/// A memory region: a range registered with one domain.
///
/// [`Buf`](crate::Buf) and [`Window`](crate::Window) are the safe ways to have one.
#[derive(Debug)]
pub struct Mr {
    domain: Domain,
    desc: Desc,
    key: u64,
    _registration: Registration,
}

impl Mr {
    /// Registers `len` bytes at `at`.
    ///
    /// # Safety
    /// They are memory of the given kind, and stay mapped until the region is closed. With
    /// [`Access::REMOTE_WRITE`], no reference covers them until then.
    pub unsafe fn open(
        domain: &Domain,
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
    ) -> Result<Self, Error> {
        if at.addr().checked_add(len).is_none() || (at.is_null() && len > 0) {
            return Err(Error::invalid(format!("{len} bytes at {at:p} are not a range of memory")));
        }
        let device = domain.device();
        let caps = &device.attr().caps;
        // An adapter refuses rights that it cannot serve. This library serves those.
        let mut rights = Access::empty();
        rights.set(
            Access::LOCAL_WRITE,
            access.intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE),
        );
        rights.set(
            Access::REMOTE_READ,
            caps.rdma_read && access.intersects(Access::REMOTE_READ | Access::SEND),
        );
        rights.set(Access::REMOTE_WRITE, caps.rdma_write && access.contains(Access::REMOTE_WRITE));
        // SAFETY: by the caller, and `self` holds the only registration.
        let memory = unsafe { Memory::new(at, len, rights) };
        let registration = domain.mr_cache().register(&**device, memory)?;
        let desc = Desc::new(kind, registration.lkey());
        // A peer names the region by one key, whether the adapter or this library serves it.
        let has_rdma = caps.rdma_read || caps.rdma_write;
        let key = if has_rdma { registration.rkey().into() } else { os::random() >> 1 };
        // SAFETY: by the caller. The domain uses it only under a lock that `drop` waits for.
        domain.grant(key, Grant { memory: unsafe { Iov::new(at, len, desc) }, access })?;
        Ok(Self { domain: domain.clone(), desc, key, _registration: registration })
    }

    /// Revokes the key, after waiting for accesses in progress. Dropping does the same.
    pub fn close(self) {}

    /// Its domain.
    #[inline]
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// What local operations name it by.
    #[inline]
    pub fn desc(&self) -> Desc {
        self.desc
    }

    /// What peers name it by.
    pub fn key(&self) -> u64 {
        self.key
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        self.domain.revoke(self.key);
    }
}
