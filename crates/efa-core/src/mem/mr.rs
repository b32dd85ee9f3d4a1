//! The registration of memory that the caller manages.

use std::env;

use efa_cuda::Gpu;
use efa_device::{Access, Backend, Caps, DeviceAttr, Memory, Registration};

use crate::domain::Grant;
use crate::settings::switch;
use crate::{Desc, Domain, Error, Iov, MemoryKind};

/// No adapter's key has this bit, so a peer tries no RDMA with one that does.
const NO_RDMA: u64 = 1 << 62;

/// A memory region: a range registered with one domain.
///
/// [`Buf`](crate::Buf) and [`Window`](crate::Window) are the safe ways to have one.
#[derive(Debug)]
pub struct Mr {
    domain: Domain,
    desc: Desc,
    key: u64,
    registration: Option<Registration>,
    /// Its key is in the domain's key table.
    is_published: bool,
}

impl Mr {
    /// Registers `len` bytes at `at`.
    ///
    /// An adapter with RDMA reaches [`MemoryKind::Cuda`] through a dmabuf that CUDA exports. Where
    /// that is not possible the region is [staged](Self::is_staged).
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
        // SAFETY: by the caller.
        unsafe { Self::open_with_dmabuf(domain, at, len, kind, access, None) }
    }

    /// The same, where `dmabuf` may be the descriptor of one that has those bytes, and their offset
    /// in it. If the adapter refuses that, the registration fails.
    ///
    /// # Safety
    /// As for [`open`](Self::open), and the descriptor stays open during the call.
    pub unsafe fn open_with_dmabuf(
        domain: &Domain,
        at: *mut u8,
        len: usize,
        kind: MemoryKind,
        access: Access,
        dmabuf: Option<(i32, u64)>,
    ) -> Result<Self, Error> {
        if at.addr().checked_add(len).is_none() || (at.is_null() && len > 0) {
            return Err(Error::invalid(format!("{len} bytes at {at:p} are not a range of memory")));
        }
        let caps = &domain.device().attr().caps;
        // SAFETY: by the caller, and `self` holds the only registration.
        let memory = unsafe { Memory::new(at, len, rights(caps, access)) };
        let register = |dmabuf: Option<_>| {
            // SAFETY: by the caller, or the dmabuf is CUDA's for this range.
            let with = |(fd, offset)| unsafe { memory.with_dmabuf(fd, offset) };
            domain.mr_cache().register(&**domain.device(), dmabuf.map_or(memory, with))
        };
        let gpu = match kind {
            MemoryKind::Cuda if len > 0 => Gpu::prepare(memory.range())?,
            _ => None,
        };
        let is_remote = access.intersects(Access::REMOTE_READ | Access::REMOTE_WRITE);
        let is_plain = gpu.is_none() && dmabuf.is_none();
        // A peer's access would otherwise kill this process. An adapter's driver makes this check.
        if is_remote && is_plain && domain.device().attr().backend != Backend::Verbs {
            efa_os::memory::check_mapped(memory.range(), access.contains(Access::REMOTE_WRITE))
                .map_err(efa_device::Error::os(
                    "register memory that is not mapped for that access",
                ))?;
        }
        let registration = match gpu {
            Some(_) if !Self::may_reach_accelerators(domain.device().attr()) => None,
            Some(gpu) if dmabuf.is_none() => gpu
                .export(memory.range())
                .and_then(|exported| register(Some((exported.fd, exported.offset))))
                .inspect_err(|error| tracing::warn!("staging the region at {at:p}: {error}"))
                .ok(),
            _ => Some(register(dmabuf)?),
        };
        let desc = Desc::new(gpu, registration.as_ref().map(Registration::lkey));
        // A peer names the region by one key, whether the adapter or this library serves it.
        let key = match &registration {
            Some(registration) if caps.rdma_read || caps.rdma_write => registration.rkey().into(),
            _ => efa_os::host::random() >> 1 | NO_RDMA,
        };
        // SAFETY: by the caller. The domain uses it only under a lock that `drop` waits for.
        domain.grant(key, Grant { memory: unsafe { Iov::new(at, len, desc) }, access })?;
        // Before anything is logged, so that a subscriber's panic revokes the grant.
        let mut mr = Self { domain: domain.clone(), desc, key, registration, is_published: false };
        if is_remote && domain.device().attr().backend != Backend::Sim {
            // SAFETY: by the caller, and `drop` removes the key.
            unsafe {
                domain.key_table().insert(key, at.expose_provenance(), len, access, is_plain)
            };
            mr.is_published = true;
        }
        Ok(mr)
    }

    /// Whether a device is offered an accelerator's memory. It is if it is an adapter
    /// with RDMA, unless libfabric's variable `FI_HMEM_DISABLE_P2P` is on.
    pub fn may_reach_accelerators(device: &DeviceAttr) -> bool {
        device.backend == Backend::Verbs
            && device.caps.rdma_read
            && !env::var("FI_HMEM_DISABLE_P2P").is_ok_and(|text| switch(&text) == Ok(true))
    }

    /// Whether the device cannot reach it, so that all its bytes go through the accelerator's copy
    /// calls. Its key then has more than 32 bits, which makes peers use packets in place of RDMA.
    /// A direct endpoint has no such packets.
    pub fn is_staged(&self) -> bool {
        self.desc.lkey().is_none()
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

    /// The device's own view of it, unless it is [staged](Self::is_staged).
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
    }
}

/// An adapter refuses rights that it cannot serve. This library serves those.
fn rights(caps: &Caps, access: Access) -> Access {
    let mut rights = Access::empty();
    rights.set(Access::LOCAL_WRITE, access.intersects(Access::LOCAL_WRITE | Access::REMOTE_WRITE));
    rights.set(
        Access::REMOTE_READ,
        caps.rdma_read && access.intersects(Access::REMOTE_READ | Access::SEND),
    );
    rights.set(Access::REMOTE_WRITE, caps.rdma_write && access.contains(Access::REMOTE_WRITE));
    rights
}
