//! The application's own memory, registered.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use efa_device::Access;

use super::lease::{Extent, Lease, Leases};
use crate::{Domain, Error, Memory, MemoryKind, Mr, Part, PartMut, PostFailed, RmaIov};

const REMOTE: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

/// The application's own [`Memory`], registered with one or more domains. It can be the source and
/// the destination of operations and the target of peers, all at once. Clones share one region.
///
/// The program reaches the bytes through [parts](Self::part), which lock their ranges as a
/// `RefCell` would.
///
/// ```
/// # use efa_core::*;
/// let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
/// let region = Region::open(&[domain], vec![0_u32; 1024].into(), Access::REMOTE_READ)?;
/// region.part_mut(8..16)?.write(0, &[7_u32, 9])?;
/// assert_eq!(region.part(8..16)?.as_slice::<u32>()?, [7, 9]);
/// let owner: Vec<u32> = region.close()?.into_owner().unwrap();
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Region(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// `None` once the region is closed.
    open: Mutex<Option<Open>>,
    /// Held while registrations are made or closed, so that `open` is never held for long.
    registering: Mutex<()>,
    domains: Vec<Domain>,
    access: Access,
    len: usize,
}

#[derive(Debug)]
pub(super) struct Open {
    /// For peers, on each domain. These are replaced while operations go on using `local`.
    remote: Vec<Option<Mr>>,
    /// Their keys. One that is being replaced stays until it has a successor.
    keys: Vec<Option<u64>>,
    generation: u64,
    pub(super) local: Vec<Mr>,
    pub(super) leases: Leases,
    /// Declared last, so that it is freed after the registrations are closed.
    pub(super) memory: Memory,
}

/// How peers name a [`Region`] at present.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keys {
    /// The address, length and key on each domain, unless that has failed to give a new key.
    pub iovs: Vec<Option<RmaIov>>,
    /// How often the keys have been [replaced](Region::replace_keys).
    pub generation: u64,
}

impl Region {
    /// Registers `memory` with each of `domains`. `access` is what peers may do: `REMOTE_READ`,
    /// `REMOTE_WRITE`, both or neither.
    ///
    /// # Errors
    /// There is no domain or no byte, peers are to write read-only memory, or [`Mr::open`] fails.
    pub fn open(
        domains: &[Domain],
        memory: Memory,
        access: Access,
    ) -> Result<Self, PostFailed<Memory>> {
        let (access, len) = (access & REMOTE, memory.size());
        let (local, remote) = match register_all(domains, &memory, access) {
            Ok(mrs) => mrs,
            Err(error) => return Err(PostFailed { buf: memory, error }),
        };
        let keys = remote.iter().map(|mr| mr.as_ref().map(Mr::key)).collect();
        let open = Open { remote, keys, generation: 0, local, leases: Leases::default(), memory };
        let (open, domains) = (Mutex::new(Some(open)), domains.to_vec());
        Ok(Self(Arc::new(Inner { open, registering: Mutex::default(), domains, access, len })))
    }

    /// Revokes the keys, waits for peers' accesses in progress, and gives the memory back. Clones
    /// fail from then on. Dropping the last clone does the same, and frees the memory.
    ///
    /// # Errors
    /// A part or a transfer still uses the region, or a clone has closed it.
    pub fn close(self) -> Result<Memory, PostFailed<Self>> {
        let registering = lock(&self.0.registering);
        let taken = {
            let mut open = lock(&self.0.open);
            let is_used = open.as_ref().is_some_and(|open| !open.leases.is_empty());
            let used = || Error::invalid("a part or a transfer still uses the region");
            if is_used { Err(used()) } else { open.take().ok_or_else(closed) }
        };
        let closed = taken.map(|open| open.memory);
        drop(registering);
        closed.map_err(|error| PostFailed { buf: self, error })
    }

    /// Returns the length in bytes.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Returns what peers may do.
    pub fn access(&self) -> Access {
        self.0.access
    }

    /// Returns the domains that the region is registered with.
    pub fn domains(&self) -> &[Domain] {
        &self.0.domains
    }

    /// Locks a range of bytes for reading, or as the source of an operation.
    ///
    /// # Errors
    /// The range is out of bounds, a [`PartMut`] or a read fills some of it, or the region is closed.
    pub fn part(&self, range: Range<usize>) -> Result<Part, Error> {
        Lease::construct(self, Extent::Range(range), false).map(Part::new)
    }

    /// Locks a range of bytes for changing, or as the destination of an operation.
    ///
    /// # Errors
    /// Those of [`part`](Self::part). Any part or transfer uses some of it, or it is read-only.
    pub fn part_mut(&self, range: Range<usize>) -> Result<PartMut, Error> {
        Lease::construct(self, Extent::Range(range), true).map(PartMut::new)
    }

    /// Returns the address, length and key that peers of the first domain use.
    ///
    /// # Errors
    /// Those of [`keys`](Self::keys).
    pub fn iov(&self) -> Result<RmaIov, Error> {
        self.keys()?.iovs[0].ok_or_else(no_key)
    }

    /// Returns what peers of each domain use.
    ///
    /// # Errors
    /// The region allows peers nothing, is closed, or could not be registered again.
    pub fn keys(&self) -> Result<Keys, Error> {
        if self.0.access.is_empty() {
            return Err(Error::invalid("the region was registered with no access for peers"));
        }
        self.with_open(|open| {
            let (addr, len) = (open.memory.at.addr() as u64, self.0.len as u64);
            let iov = |key: &Option<u64>| key.map(|key| RmaIov { addr, len, key });
            let iovs = Vec::from_iter(open.keys.iter().map(iov));
            iovs.iter().any(Option::is_some).then_some(()).ok_or_else(no_key)?;
            Ok(Keys { iovs, generation: open.generation })
        })
    }

    /// Gives the region new keys, unless those of `generation` are gone already. On return no peer
    /// can reach a byte with the old ones. It takes as long as registering.
    pub fn replace_keys(&self, generation: u64) {
        let _registering = lock(&self.0.registering);
        let is_due = |open: &Open| open.generation <= generation && !self.0.access.is_empty();
        let Ok(Some(range)) = self.with_open(|open| Ok(is_due(open).then(|| raw(&open.memory))))
        else {
            return;
        };
        // SAFETY: `registering` keeps the memory until `Open` has the registration.
        let register = |domain| unsafe { register(domain, range, self.0.access) };
        // Counted first, so that whoever learns a new key also learns a generation that has it.
        _ = self.with_open(|open| {
            open.generation += 1;
            Ok(())
        });
        let install = |index: usize, new: Option<Mr>, is_final: bool| {
            self.with_open(|open| {
                if new.is_some() || is_final {
                    open.keys[index] = new.as_ref().map(Mr::key);
                }
                Ok(std::mem::replace(&mut open.remote[index], new))
            })
        };
        for (index, domain) in self.0.domains.iter().enumerate() {
            let new = register(domain).ok();
            let must_repeat = new.is_none();
            drop(install(index, new, false));
            // A device at its limit has room once the old registration has gone.
            if must_repeat {
                let new = register(domain)
                    .inspect_err(|why| tracing::warn!("a region has lost a key: {why}"));
                drop(install(index, new.ok(), true));
            }
        }
    }

    /// Whether the region is open and has no part, so that it can be closed once its transfers have drained.
    pub fn can_drain(&self) -> bool {
        self.with_open(|open| Ok(!open.leases.has_parts())).unwrap_or(false)
    }

    /// Whether no other clone, part or transfer refers to the region.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub(super) fn with_open<T>(
        &self,
        change: impl FnOnce(&mut Open) -> Result<T, Error>,
    ) -> Result<T, Error> {
        change(lock(&self.0.open).as_mut().ok_or_else(closed)?)
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Region {}

impl AsRef<[Self]> for Region {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}

/// What a registration needs to know of a [`Memory`].
type Raw = (*mut u8, usize, MemoryKind, Option<(i32, u64)>);

fn raw(memory: &Memory) -> Raw {
    (memory.at, memory.size(), memory.kind, memory.dmabuf)
}

/// # Safety
/// The memory outlives the result, and is writable if `access` writes.
unsafe fn register(domain: &Domain, raw: Raw, access: Access) -> Result<Mr, Error> {
    // SAFETY: the memory stays, and a part lends no slice of what peers may write.
    unsafe { Mr::open_with_dmabuf(domain, raw.0, raw.1, raw.2, access, raw.3) }
}

/// Returns the local and the remote registration on each domain.
fn register_all(
    domains: &[Domain],
    memory: &Memory,
    access: Access,
) -> Result<(Vec<Mr>, Vec<Option<Mr>>), Error> {
    if domains.is_empty() || memory.size() == 0 {
        return Err(Error::invalid("a region needs a domain, and at least one byte"));
    } else if access.contains(Access::REMOTE_WRITE) && !memory.is_writable {
        return Err(Error::invalid("peers cannot be allowed to write memory that is read-only"));
    }
    let mut local = Access::empty();
    local.set(Access::LOCAL_WRITE, memory.is_writable);
    // Otherwise each long send registers its bytes again, which accelerator memory cannot.
    local.set(Access::SEND, memory.kind != MemoryKind::Host);
    // SAFETY: the caller keeps the memory with the results, or drops them first.
    let all = |access| domains.iter().map(move |it| unsafe { register(it, raw(memory), access) });
    let remote = all(access).take(if access.is_empty() { 0 } else { domains.len() });
    Ok((
        all(local).collect::<Result<_, _>>()?,
        remote.map(|mr| mr.map(Some)).collect::<Result<_, _>>()?,
    ))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn closed() -> Error {
    Error::invalid("the region is closed")
}

fn no_key() -> Error {
    Error::invalid("the region could not be registered again after its keys were revoked")
}
