//! A range that a device can reach for the length of one operation.

use std::sync::Arc;

use efa_device::{Access, Memory, Registration};

use crate::{Desc, Domain, Error, Iov, MemoryKind, Mr};

/// An operation's range with a registration that allows an access: the caller's if it has one, or
/// one from the domain's cache, or else one made for the purpose and revoked when this is dropped.
/// An accelerator's memory is never cached: nothing tells a cache that it was freed.
///
/// For [`Iov::new`], the operation lasts until this is dropped.
#[derive(Debug)]
pub struct Pinned {
    iov: Iov,
    key: u64,
    hold: Hold,
}

/// Whose the registration is.
#[derive(Debug)]
enum Hold {
    Callers,
    Cached { _registration: Arc<Registration> },
    Own { _mr: Mr },
}

impl Pinned {
    /// Finds or makes the registration. `access` is not for remote writes.
    pub fn construct(domain: &Domain, iov: Iov, access: Access) -> Result<Self, Error> {
        let access = access - Access::REMOTE_WRITE;
        if let Some(key) = iov.desc().lkey().and_then(|_| domain.key_of(&iov, access)) {
            return Ok(Self { iov, key, hold: Hold::Callers });
        }
        if iov.desc().kind() != MemoryKind::Host {
            return Err(unreachable_accelerator());
        }
        let Some(kept) = cached(domain, iov, access)? else {
            return Self::construct_with_own_key(domain, iov, access);
        };
        let (desc, key) = (Desc::new(None, Some(kept.lkey())), kept.rkey().into());
        Ok(Self { iov: with_desc(iov, desc), key, hold: Hold::Cached { _registration: kept } })
    }

    /// Makes a registration, so that its key ends with this. `access` is not for remote writes.
    pub fn construct_with_own_key(
        domain: &Domain,
        iov: Iov,
        access: Access,
    ) -> Result<Self, Error> {
        let (kind, access) = (iov.desc().kind(), access - Access::REMOTE_WRITE);
        if kind != MemoryKind::Host && iov.desc().lkey().is_none() {
            return Err(unreachable_accelerator());
        }
        // SAFETY: by `Iov::new` the range stays mapped while this lives, and no peer may write it.
        let mr = unsafe { Mr::open(domain, iov.as_ptr(), iov.size(), kind, access) }?;
        if mr.is_staged() {
            return Err(unreachable_accelerator());
        }
        Ok(Self { iov: with_desc(iov, mr.desc()), key: mr.key(), hold: Hold::Own { _mr: mr } })
    }

    /// The range, with the descriptor of that registration.
    pub fn iov(&self) -> Iov {
        self.iov
    }

    /// Whether the registration was made for this, and so ends with it. If not, a peer that was
    /// told its key can go on reading.
    pub fn is_own(&self) -> bool {
        matches!(self.hold, Hold::Own { .. })
    }

    /// What a peer names the registration by.
    pub fn key(&self) -> u64 {
        self.key
    }
}

fn with_desc(iov: Iov, desc: Desc) -> Iov {
    // SAFETY: it is the same range under the same promise, and `desc` is that of a registration of it.
    unsafe { Iov::new(iov.as_ptr(), iov.size(), desc) }
}

fn unreachable_accelerator() -> Error {
    let why = "RDMA needs an accelerator's memory to be registered by dmabuf, for that access";
    Error::Unsupported(why.into())
}

/// Only for what the device serves by itself. The domain grants nothing for a cached registration,
/// so this library never follows a peer's key to memory that has gone.
fn cached(domain: &Domain, iov: Iov, access: Access) -> Result<Option<Arc<Registration>>, Error> {
    let device = &**domain.device();
    let rights = match access {
        _ if iov.desc() != Desc::NONE => return Ok(None),
        Access::SEND if device.attr().caps.rdma_read => Access::REMOTE_READ,
        _ if Access::LOCAL_WRITE.contains(access) => access,
        _ => return Ok(None),
    };
    // SAFETY: by `Iov::new` the range is mapped now, and may stay registered afterwards. The cache
    // gives out no key once the pages have gone, and no peer may write them.
    let memory = unsafe { Memory::new(iov.as_ptr(), iov.size(), rights) };
    Ok(domain.mr_cache().get(device, memory)?)
}
