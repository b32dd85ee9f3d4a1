//! An adapter with a protection domain.

use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use efa_ibv::sys::{
    IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE, IBV_WR_RDMA_WRITE,
    IBV_WR_SEND,
};
use efa_ibv::{ForkSafety, Mr, Pd, Region};

use super::adapter::{Adapter, device_list};
use super::advice;
use super::ah_table::{AhTable, Reclaim};
use super::chunk::Chunk;
use super::direct_cq::DirectCq;
use super::direct_qp::DirectQp;
use super::hw_cntr::HwCntr;
use super::qp::VerbsQp;
use crate::internal::DirectPort;
use crate::select::Discovery;
use crate::{
    Access, AdapterCntr, AdapterCq, Addr, AddrHandle, AnyQp, Caps, CntrAttr, CqAttr, Device,
    DeviceAttr, DirectQueues, Error, Gid, InOrder, Interconnects, Memory, QpAttr, Registration,
};

/// An EFA adapter. [`select`](crate::select) finds them.
#[derive(Debug)]
pub struct VerbsDevice {
    adapter: Arc<Adapter>,
    attr: DeviceAttr,
    /// The GIDs of all this host's adapters.
    local_gids: Vec<Gid>,
    /// Created with the protection domain at first use, so that listing devices allocates nothing.
    handles: Mutex<Option<Arc<AhTable>>>,
}

/// Finds the EFA adapters of this machine, each with a protection domain of its own.
pub(crate) fn discover() -> Discovery {
    let list = device_list();
    let gids: Vec<_> = list.adapters.iter().map(|adapter| adapter.attr.gid).collect();
    let device = |adapter| Arc::new(VerbsDevice::construct(adapter, gids.clone())) as _;
    Discovery {
        devices: list.adapters.into_iter().map(device).collect(),
        failures: list.failures,
        why_unlisted: |function| match efa_ibv::load() {
            Ok(()) => advice::unlisted(function, Path::new("/dev")),
            Err(error) => format!("{error}; {}", advice::INSTALL),
        },
    }
}

/// Opens the adapter that `device` describes through the `ibverbs` crate.
///
/// The context is the caller's own: `ibverbs` does not expose its handles, so keys and queues are
/// not shared. The adapter, its GID and its limits are.
///
/// # Errors
/// [`Error::Os`] or [`Error::Driver`] if `device` is not an RDMA device or cannot be opened.
#[cfg(feature = "verbs")]
pub fn ibverbs_context(device: &DeviceAttr) -> Result<ibverbs::Context, Error> {
    let is_it = |it: &ibverbs::Device<'_>| {
        it.name().is_some_and(|it| it.to_bytes() == device.name.as_bytes())
    };
    let open = |list: ibverbs::DeviceList| {
        list.iter().find(is_it).ok_or(std::io::ErrorKind::NotFound)?.open()
    };
    ibverbs::devices().and_then(open).map_err(advice::device)
}

impl VerbsDevice {
    /// Opens the RDMA device `name`, with the GID at `gid_index`, which on EFA is 0.
    ///
    /// A device from another vendor, such as soft-RoCE, has only [datagram](crate::QpKind::Datagram)
    /// queue pairs. That is for testing without an adapter.
    ///
    /// # Errors
    /// [`Error::Os`] or [`Error::Driver`] if libibverbs cannot be loaded, or the device does not
    /// exist, cannot be opened or has no such GID.
    pub fn open(name: &str, gid_index: u8) -> Result<Self, Error> {
        let adapter = Arc::new(Adapter::construct_with_name(name, gid_index)?);
        let others = device_list().adapters;
        let gids = others.iter().chain([&adapter]).map(|adapter| adapter.attr.gid).collect();
        Ok(Self::construct(adapter, gids))
    }

    /// Opens an adapter that the program has found with the `ibverbs` crate.
    ///
    /// # Errors
    /// [`Error::Os`] or [`Error::Driver`] if the device has no name or cannot be opened.
    #[cfg(feature = "verbs")]
    pub fn open_with_ibverbs(device: &ibverbs::Device<'_>) -> Result<Self, Error> {
        Self::open(&device.name().unwrap_or_default().to_string_lossy(), 0)
    }

    fn construct(adapter: Arc<Adapter>, local_gids: Vec<Gid>) -> Self {
        Self { attr: adapter.device_attr(), adapter, local_gids, handles: Mutex::default() }
    }

    /// Closes the device, as dropping does.
    pub fn close(self) {}

    fn handles(&self) -> Result<Arc<AhTable>, Error> {
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handles) = &*handles {
            return Ok(handles.clone());
        }
        ForkSafety::install_handlers().map_err(Error::os("prepare for `fork`"))?;
        let pd = Pd::construct(&self.adapter.context).map_err(advice::domain)?;
        Ok(handles.insert(Arc::new(AhTable::construct(self.adapter.clone(), pd))).clone())
    }

    /// Returns the `IBV_ACCESS_*` flags. The driver rejects remote access that the adapter lacks,
    /// so that is left out, and the layers above emulate it.
    fn access_flags(&self, access: Access) -> u32 {
        let Caps { rdma_read, rdma_write, .. } = self.attr.caps;
        let flag = |wanted, flag| if access.contains(wanted) { flag } else { 0 };
        // Verbs allows no remote write without a local one.
        let write = flag(Access::REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE);
        flag(Access::LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE)
            | if rdma_read { flag(Access::REMOTE_READ, IBV_ACCESS_REMOTE_READ) } else { 0 }
            | if rdma_write { write } else { 0 }
    }
}

impl crate::device::Sealed for VerbsDevice {}

impl Device for VerbsDevice {
    fn attr(&self) -> &DeviceAttr {
        &self.attr
    }

    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error> {
        Ok(AnyQp::Verbs(Box::new(VerbsQp::construct(&self.handles()?, attr)?)))
    }

    fn cq_open(&self, attr: &CqAttr) -> Result<Arc<dyn AdapterCq>, Error> {
        Ok(Arc::new(DirectCq::construct(self.handles()?, attr)?))
    }

    fn cntr_open(&self, attr: &CntrAttr) -> Result<Arc<dyn AdapterCntr>, Error> {
        // The counter's memory is pinned, so `fork` must be prepared for as for a region.
        Ok(Arc::new(HwCntr::construct(&self.handles()?.adapter, attr)?))
    }

    fn direct_qp_open(&self, attr: &QpAttr, queues: &DirectQueues) -> Result<DirectPort, Error> {
        Ok(DirectPort::Verbs(Box::new(DirectQp::construct(&self.handles()?, attr, queues)?)))
    }

    fn register(&self, memory: Memory) -> Result<Registration, Error> {
        let (handles, access) = (self.handles()?, self.access_flags(memory.access()));
        if memory.range().is_empty() {
            // The driver registers no empty range, so the keys are to a byte that nobody uses.
            let chunk = Chunk::construct(&handles.pd, 1, access).map_err(advice::memory)?;
            let (lkey, rkey) = chunk.mr.keys();
            return Ok(Registration::construct(lkey, rkey, chunk));
        }
        let region = Region { range: memory.range(), dmabuf: memory.dmabuf() };
        // SAFETY: `Memory::new` allows this access until the registration, which owns `mr`, is
        // dropped.
        #[allow(unsafe_code)]
        let mr = unsafe { Mr::construct(&handles.pd, region, access) }.map_err(advice::memory)?;
        let (lkey, rkey) = mr.keys();
        Ok(Registration::construct(lkey, rkey, mr))
    }

    fn interconnects(&self, registration: &Registration) -> Result<Interconnects, Error> {
        // The keys of an empty range are not to the caller's memory.
        let Some(mr) = registration.region.downcast_ref::<Mr>() else {
            return Ok(Interconnects::default());
        };
        let attr = mr.efa_attr().map_err(Error::os("query a memory region through libefa"))?;
        let id = |bit: u16, id| (attr.ic_id_validity & bit != 0).then_some(id);
        Ok(Interconnects {
            recv: id(1, attr.recv_ic_id),
            rdma_read: id(2, attr.rdma_read_ic_id),
            rdma_recv: id(4, attr.rdma_recv_ic_id),
        })
    }

    fn is_in_order_aligned_128(&self, operation: InOrder) -> Result<bool, Error> {
        match operation {
            _ if self.adapter.efa.is_none() => Ok(false),
            InOrder::Write if !self.attr.caps.rdma_write => Ok(false),
            InOrder::Write => self.adapter.is_in_order(&self.handles()?.pd, IBV_WR_RDMA_WRITE),
            InOrder::Send => self.adapter.is_in_order(&self.handles()?.pd, IBV_WR_SEND),
        }
    }

    /// If libibverbs hides registered pages from a forked child, cached ones would be missing there.
    fn gains_from_caching(&self) -> bool {
        ForkSafety::get() != ForkSafety::Hidden
    }

    fn protect_from_fork(&self) -> Result<(), Error> {
        ForkSafety::ensure().map_err(advice::fork)
    }

    fn addr_handle(&self, peer: &Addr) -> Result<Option<AddrHandle>, Error> {
        let handles = self.handles()?;
        let ah = match handles.handle(peer) {
            Err(error) if AhTable::has_run_out(&error) => {
                handles.reclaim(Reclaim::Always, || {});
                handles.handle(peer)
            }
            result => result,
        }?;
        Ok(Some(AddrHandle { number: ah.number().ok(), _held: ah }))
    }

    fn check_addr(&self, addr: &Addr) -> Result<(), Error> {
        let why = match Ipv6Addr::from(addr.gid) {
            Ipv6Addr::UNSPECIFIED => "its GID is zero",
            Ipv6Addr::LOCALHOST => "it is on a software device; both ends need one FI_EFA_BACKEND",
            _ => return Ok(()),
        };
        Err(Error::Unreachable { addr: *addr, why })
    }

    fn is_local(&self, addr: &Addr) -> bool {
        self.local_gids.contains(&addr.gid)
    }
}
