//! A key with which a peer on this host copies one message by itself.

use efa_device::Access;

use crate::{Domain, Iov, MemoryKind, RmaIov};

/// Opens a range to a peer on this host, until it is dropped. That waits for a copy in progress.
///
/// For the contract of [`Iov::new`], the operation lasts until then.
#[derive(Debug)]
pub struct TransferKey {
    domain: Domain,
    iov: RmaIov,
    is_done: bool,
}

impl TransferKey {
    /// Gives the range of an operation a key. `access` must be what the operation does to the range.
    /// `None` if it is not host memory, or the domain has no key to spare.
    pub fn construct(domain: &Domain, iov: Iov, access: Access) -> Option<Self> {
        (iov.desc().kind() == MemoryKind::Host).then_some(())?;
        let region = iov.desc().lkey().and_then(|_| domain.key_of(&iov, Access::empty()));
        let range = iov.addr()..iov.addr() + iov.size();
        // SAFETY: `Iov::new` requires the range to stay mapped for its operation, which lasts until
        // `drop` has removed the key. A peer only does what that operation may.
        let key = unsafe { domain.key_table().insert_transfer(range, access, region) }?;
        let iov = RmaIov { addr: iov.addr() as u64, len: iov.size() as u64, key };
        Some(Self { domain: domain.clone(), iov, is_done: false })
    }

    /// Returns the range and the key, for the peer.
    pub fn iov(&self) -> RmaIov {
        self.iov
    }

    /// Ends the key without waiting, since the peer has said that it is done with it.
    pub fn end_after_use(mut self) {
        self.is_done = true;
    }
}

impl Drop for TransferKey {
    fn drop(&mut self) {
        self.domain.key_table().remove_transfer(self.iov.key, self.is_done);
    }
}
