//! A range that is registered for the length of one operation.

use std::sync::Arc;

use efa_device::{Access, Memory, Registration};

use crate::{Desc, Domain, Error, Iov, MemoryKind, Mr};

/// An operation's range with a registration: the caller's, else one from the domain's cache, else a
/// new one that is closed on drop. GPU memory is never cached, because nothing reports that it was
/// freed.
///
/// For the contract of [`Iov::new`], the operation lasts until this is dropped.
#[derive(Debug)]
pub struct Pinned {
    iov: Iov,
    key: u64,
    owner: Owner,
}

/// The owner of the registration.
#[derive(Debug)]
enum Owner {
    Caller,
    Cached { _registration: Arc<Registration> },
    Own { _mr: Mr },
}

impl Pinned {
    /// Finds or creates a registration that allows `access`, without `REMOTE_WRITE`.
    ///
    /// # Errors
    /// The device cannot register the range, or it is GPU memory not registered for `access`.
    pub fn construct(domain: &Domain, iov: Iov, access: Access) -> Result<Self, Error> {
        let access = access - Access::REMOTE_WRITE;
        if let Some(key) = iov.desc().lkey().and_then(|_| domain.key_of(&iov, access)) {
            return Ok(Self { iov, key, owner: Owner::Caller });
        }
        if iov.desc().kind() != MemoryKind::Host {
            return Err(unreachable_accelerator());
        }
        let Some(entry) = cached(domain, iov, access)? else {
            return Self::construct_with_own_key(domain, iov, access);
        };
        let (desc, key) = (Desc::new(None, Some(entry.lkey())), entry.rkey().into());
        Ok(Self { iov: with_desc(iov, desc), key, owner: Owner::Cached { _registration: entry } })
    }

    /// Creates a registration whose key is revoked on drop. `REMOTE_WRITE` is left out of `access`.
    ///
    /// # Errors
    /// The device cannot register the range, or it is GPU memory that the device cannot reach.
    pub fn construct_with_own_key(
        domain: &Domain,
        iov: Iov,
        access: Access,
    ) -> Result<Self, Error> {
        let (kind, access) = (iov.desc().kind(), access - Access::REMOTE_WRITE);
        if kind != MemoryKind::Host && iov.desc().lkey().is_none() {
            return Err(unreachable_accelerator());
        }
        // SAFETY: `Iov::new` requires the range to stay mapped while `self` lives, and `access` has
        // no `REMOTE_WRITE`.
        let mr = unsafe { Mr::open(domain, iov.as_ptr(), iov.size(), kind, access) }?;
        if mr.is_staged() {
            return Err(unreachable_accelerator());
        }
        Ok(Self { iov: with_desc(iov, mr.desc()), key: mr.key(), owner: Owner::Own { _mr: mr } })
    }

    /// Returns the range, with the registration's descriptor.
    pub fn iov(&self) -> Iov {
        self.iov
    }

    /// Whether the key is revoked on drop. If not, a peer that knows it can go on reading.
    pub fn is_own(&self) -> bool {
        matches!(self.owner, Owner::Own { .. })
    }

    /// Returns the registration's remote key.
    pub fn key(&self) -> u64 {
        self.key
    }
}

fn with_desc(iov: Iov, desc: Desc) -> Iov {
    // SAFETY: the range and its operation are those of `iov`, and `desc` describes that range.
    unsafe { Iov::new(iov.as_ptr(), iov.size(), desc) }
}

fn unreachable_accelerator() -> Error {
    let why =
        "RDMA needs an accelerator's memory to be registered with the adapter, for that access";
    Error::Unsupported(why.into())
}

/// Returns a cached registration, for native RDMA only. The domain has no grant for its key, so
/// emulated RMA can never follow that key to memory that was unmapped.
fn cached(domain: &Domain, iov: Iov, access: Access) -> Result<Option<Arc<Registration>>, Error> {
    let device = &**domain.device();
    let rights = match access {
        _ if iov.desc() != Desc::NONE => return Ok(None),
        Access::SEND if device.attr().caps.rdma_read => Access::REMOTE_READ,
        _ if Access::LOCAL_WRITE.contains(access) => access,
        _ => return Ok(None),
    };
    // SAFETY: `Iov::new` requires the range to be mapped now, and lets it stay registered. The
    // cache returns no key once the pages are unmapped, and no peer may write them.
    let memory = unsafe { Memory::new(iov.as_ptr(), iov.size(), rights) };
    Ok(domain.mr_cache().get(device, memory)?)
}
