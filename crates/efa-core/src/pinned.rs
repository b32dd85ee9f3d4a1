//! A range that a device can reach for the length of one operation.

use std::sync::Arc;

use efa_device::{Access, Memory, Registration};

use crate::{Desc, Domain, Error, Iov, MemoryKind, Mr};

/// An operation's range with a registration that allows an access: the caller's if it has one, or
/// one from the domain's cache, or else one made for the purpose and revoked when this is dropped.
/// An accelerator's memory has only the first: nothing tells a cache that it was freed.
///
/// For [`Iov::new`], the operation lasts until this is dropped.
#[derive(Debug)]
#[doc(hidden)]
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
        let (at, len, kind) = (iov.as_ptr(), iov.size(), iov.desc().kind());
        if kind != MemoryKind::Host {
            let why =
                "RDMA needs an accelerator's memory to be registered by dmabuf, for that access";
            return Err(Error::Unsupported(why.into()));
        }
        let (desc, key, hold) = match cached(domain, iov, access)? {
            Some(kept) => {
                let (desc, key) = (Desc::new(None, Some(kept.lkey())), kept.rkey().into());
                (desc, key, Hold::Cached { _registration: kept })
            }
            None => {
                // SAFETY: by `Iov::new` the range stays mapped while this lives, and no peer may
                // write it.
                let mr = unsafe { Mr::open(domain, at, len, kind, access) }?;
                (mr.desc(), mr.key(), Hold::Own { _mr: mr })
            }
        };
        // SAFETY: it is the same range under the same promise, and `desc` describes it.
        Ok(Self { iov: unsafe { Iov::new(at, len, desc) }, key, hold })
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
