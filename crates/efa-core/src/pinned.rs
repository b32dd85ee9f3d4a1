//! A range that a device can reach for the length of one operation.

use efa_device::Access;

use crate::{Domain, Error, Iov, Mr};

/// An operation's range with a registration that allows an access: the caller's if it has one,
/// or else one made for the purpose, which is revoked when this is dropped.
#[derive(Debug)]
pub struct Pinned {
    iov: Iov,
    key: u64,
    own: Option<Mr>,
}

impl Pinned {
    /// Finds or makes the registration. `access` is not for remote writes.
    pub fn construct(domain: &Domain, iov: Iov, access: Access) -> Result<Self, Error> {
        if let Some(key) = domain.key_of(&iov, access) {
            return Ok(Self { iov, key, own: None });
        }
        let (at, len, kind) = (iov.as_ptr(), iov.size(), iov.desc().kind());
        // SAFETY: by `Iov::new` the range stays mapped while this lives, and no peer may write it.
        let mr = unsafe { Mr::open(domain, at, len, kind, access - Access::REMOTE_WRITE) }?;
        // SAFETY: it is the same range under the same promise, and `mr` describes it.
        let iov = unsafe { Iov::new(at, len, mr.desc()) };
        Ok(Self { iov, key: mr.key(), own: Some(mr) })
    }

    /// The range, with the descriptor of that registration.
    pub fn iov(&self) -> Iov {
        self.iov
    }

    /// Whether the registration was made for this, and so ends with it.
    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    /// What a peer names the registration by.
    pub fn key(&self) -> u64 {
        self.key
    }
}
