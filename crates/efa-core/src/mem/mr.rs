//! The memory region (`fid_mr`), which registers memory that the caller manages. Memory is *staged*
//! if it is on an accelerator that the device cannot reach, and so is copied through the host. A *grant* is
//! the range and the access that one remote key allows.

use efa_device::{Access, Backend, Caps, DeviceAttr, Memory, Registration};
use efa_hmem::{Accelerator, GdrMapping};

use crate::domain::Grant;
use crate::mem::hmem;
use crate::{Desc, Domain, Error, Iov, MemoryKind};

/// No adapter's rkey has this bit, so a peer does not try RDMA with a key that has it.
const NO_RDMA: u64 = 1 << 62;

/// The shortest region that peers on this host are told of without remote access, so that they can
/// map it for long messages.
pub(super) const MIN_MAPPED_MESSAGE: usize = 64 << 10;

/// A memory region: a range registered with one domain.
///
/// [`Buf`](crate::Buf) and [`Window`](crate::Window) are the safe ways to have one.
#[derive(Debug)]
pub struct Mr {
    domain: Domain,
    desc: Desc,
    key: u64,
    registration: Option<Registration>,
    _mapping: Option<GdrMapping>,
    /// The key is in the domain's shared-memory key table.
    is_published: bool,
}

impl Mr {
    /// Registers `len` bytes at `at`.
    ///
    /// An adapter with RDMA reaches an accelerator's memory through a dmabuf that the runtime exports,
    /// or else as peer memory. Where neither is possible the region is [staged](Self::is_staged).
    ///
    /// ```no_run
    /// use efa_core::{Access, Domain, Error, Iov, MemoryKind, Mr};
    ///
    /// /// `at` is from `cudaMalloc`. The `Iov` is for a raw endpoint's operations.
    /// unsafe fn register(domain: &Domain, at: *mut u8, len: usize) -> Result<(Mr, Iov), Error> {
    ///     let access = Access::SEND | Access::LOCAL_WRITE;
    ///     let mr = unsafe { Mr::open(domain, at, len, MemoryKind::Cuda, access) }?;
    ///     let iov = unsafe { Iov::new(at, len, mr.desc()) };
    ///     Ok((mr, iov))
    /// }
    /// ```
    ///
    /// # Errors
    /// The range is not mapped for `access`, or the device or the runtime rejects it.
    /// [`Error::Unsupported`] if the device cannot reach memory that cannot be staged.
    ///
    /// # Safety
    /// The bytes are memory of this `kind`, and stay mapped until the region is closed. With
    /// [`Access::REMOTE_WRITE`], no reference covers them until then.
    pub unsafe fn open(
        domain: &Domain,
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
    ) -> Result<Self, Error> {
        // SAFETY: without a dmabuf, the two functions have the same contract.
        unsafe { Self::open_with_dmabuf(domain, at, len, kind, access, None) }
    }

    /// Registers `len` bytes at `at`, optionally by a dmabuf's descriptor and their offset in it.
    /// For [`MemoryKind::Dmabuf`], `at` is only the number by which operations name the first byte.
    ///
    /// # Errors
    /// The range is not mapped for `access`, or the device or the runtime rejects it or the
    /// dmabuf. [`Error::Unsupported`] if the device cannot reach memory that cannot be staged.
    ///
    /// # Safety
    /// The bytes meet the contract of [`open`](Self::open), and the dmabuf is open during the call.
    pub unsafe fn open_with_dmabuf(
        domain: &Domain,
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
        dmabuf: Option<(i32, u64)>,
    ) -> Result<Self, Error> {
        let is_null = at.is_null() && len > 0 && kind != MemoryKind::Dmabuf;
        if at.addr().checked_add(len).is_none() || is_null {
            return Err(Error::invalid(format!("{len} bytes at {at:p} are not a range of memory")));
        }
        let (attr, range) = (domain.device().attr(), at.addr()..at.addr() + len);
        let accelerator = match kind.iface() {
            _ if kind == MemoryKind::Dmabuf => Some(Accelerator::without_runtime()),
            Some(iface) if len > 0 => {
                kind.check()?;
                Accelerator::prepare(iface, &range)?
            }
            _ => None,
        };
        let (caps, access) = (&attr.caps, implied(access, accelerator.is_some()));
        // SAFETY: the range stays mapped until the region is closed, and only the region holds the
        // registration. The caller's dmabuf is open, and covers the range.
        let memory = unsafe {
            let memory = Memory::new(at, len, rights(caps, access));
            dmabuf.map_or(memory, |(fd, offset)| memory.with_dmabuf(fd, offset))
        };
        let is_remote = access.intersects(Access::REMOTE_READ | Access::REMOTE_WRITE);
        let is_host_mapping = accelerator.is_none() && dmabuf.is_none();
        // Otherwise a peer's access would crash this process. On an adapter, the driver checks.
        if is_remote && is_host_mapping && attr.backend != Backend::Verbs {
            efa_os::memory::check_mapped(memory.range(), access.contains(Access::REMOTE_WRITE))
                .map_err(efa_device::Error::os(
                    "register memory that is not mapped for that access",
                ))?;
        }
        let registration = register(domain, kind, accelerator, memory)?;
        let _mapping = accelerator.and_then(|_| hmem::map(kind, &range));
        let desc = Desc::new(accelerator, registration.as_ref().map(Registration::lkey))
            .with_mapping(_mapping.as_ref());
        // A peer uses one key for the region, whether its RMA is native or emulated.
        let key = match &registration {
            Some(registration) if caps.rdma_read || caps.rdma_write => registration.rkey().into(),
            _ => efa_os::host::random() >> 1 | NO_RDMA,
        };
        // SAFETY: the range stays mapped until `drop` has revoked the grant and awaited its users.
        domain.grant(key, Grant { memory: unsafe { Iov::new(at, len, desc) }, access })?;
        // Built before anything is logged, so that a panic in a log subscriber revokes the grant.
        let mut mr =
            Self { domain: domain.clone(), desc, key, registration, _mapping, is_published: false };
        let may_be_mapped = is_host_mapping && len >= MIN_MAPPED_MESSAGE;
        if (is_remote || may_be_mapped) && attr.backend != Backend::Sim {
            // SAFETY: the range stays mapped for `access` until `drop`, which removes the key.
            unsafe {
                domain.key_table().insert(
                    key,
                    at.expose_provenance()..range.end,
                    access,
                    is_host_mapping,
                )
            };
            mr.is_published = true;
        }
        Ok(mr)
    }

    /// Whether accelerator memory is registered with `device`. It is for an adapter with RDMA read,
    /// unless libfabric's `FI_HMEM_DISABLE_P2P` is set.
    pub fn may_reach_accelerators(device: &DeviceAttr) -> bool {
        hmem::check_device(device).is_ok()
    }

    /// Whether the device cannot reach the region, so that its bytes are copied through host
    /// memory. The key then has over 32 bits, which makes peers emulate RMA with packets. A direct
    /// endpoint cannot.
    pub fn is_staged(&self) -> bool {
        self.desc.lkey().is_none()
    }

    /// Revokes the key, after waiting for accesses in progress. Dropping does the same.
    pub fn close(self) {}

    /// Returns the domain that the region is registered with.
    #[inline]
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// Returns the descriptor for local operations (`fi_mr_desc`).
    #[inline]
    pub fn desc(&self) -> Desc {
        self.desc
    }

    /// Returns the key for peers' operations (`fi_mr_key`).
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Returns the device's registration, unless the region is [staged](Self::is_staged).
    pub fn registration(&self) -> Option<&Registration> {
        self.registration.as_ref()
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if self.is_published {
            self.domain.key_table().remove(self.key);
        }
        self.domain.revoke(self.key);
        // A stager may still be copying for a peer, and the caller may free the memory next.
        if let Some(accelerator) = self.desc.accelerator() {
            accelerator.wait_for_copies();
        }
    }
}

/// Registers `memory` with the device, unless it has to be staged.
fn register(
    domain: &Domain,
    kind: MemoryKind,
    accelerator: Option<&Accelerator>,
    memory: Memory,
) -> Result<Option<Registration>, Error> {
    let device = &**domain.device();
    let registered = match accelerator.map(|it| (it, hmem::check_device(device.attr()))) {
        Some((_, Err(why))) => Err(why),
        Some((accelerator, Ok(()))) if memory.dmabuf().is_none() => {
            let export = || accelerator.export(&memory.range());
            hmem::register(domain, kind, memory, export).map(|(registration, _)| registration)
        }
        _ => Ok(domain.mr_cache().register(device, memory)?),
    };
    registered.map(Some).or_else(|why| hmem::stage(domain, kind, why).map(|()| None))
}

/// Adds the local uses that give peers nothing more. Programs register with remote access alone and
/// then send from and read into the region, and accelerator memory is not registered a second time.
fn implied(mut access: Access, is_on_accelerator: bool) -> Access {
    if access.contains(Access::REMOTE_READ) {
        access |= Access::SEND;
    }
    if access.contains(Access::REMOTE_WRITE) || is_on_accelerator {
        access |= Access::LOCAL_WRITE;
    }
    access
}

/// Returns the part of `access` to ask the device for. An adapter rejects RMA that it lacks, and
/// the protocol emulates that.
fn rights(caps: &Caps, access: Access) -> Access {
    let mut rights = Access::empty();
    rights.set(Access::LOCAL_WRITE, access.contains(Access::LOCAL_WRITE));
    rights.set(Access::REMOTE_READ, caps.rdma_read && access.contains(Access::SEND));
    rights.set(Access::REMOTE_WRITE, caps.rdma_write && access.contains(Access::REMOTE_WRITE));
    rights
}
