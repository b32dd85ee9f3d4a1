//! An adapter with a protection domain.

use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::adapter::{Adapter, census};
use super::ah_table::{AhTable, Sweep};
use super::gda_cq::VerbsGdaCq;
use super::gda_qp::VerbsGdaQp;
use super::ibv::{self, Chunk, ForkSafety, Mr, Pd};
use super::{VerbsQp, advice};
use crate::select::Survey;
use crate::{
    Access, Addr, AddrHandle, AnyQp, Device, DeviceAttr, Error, GdaCq, GdaQp, Gid, Interconnects,
    Memory, QpAttr, Registration,
};

/// An EFA adapter. [`select`](crate::select) finds them.
#[derive(Debug)]
pub struct VerbsDevice {
    adapter: Arc<Adapter>,
    attr: DeviceAttr,
    /// Of all this host's adapters.
    local_gids: Vec<Gid>,
    /// With its protection domain, made at first use: listing devices takes nothing from them.
    handles: Mutex<Option<Arc<AhTable>>>,
}

/// The EFA adapters of this machine, each with a protection domain of its own.
pub(crate) fn survey() -> Survey {
    let census = census();
    let gids: Vec<_> = census.adapters.iter().map(|adapter| adapter.attr.gid).collect();
    let device = |adapter| Arc::new(VerbsDevice::construct(adapter, gids.clone())) as _;
    Survey {
        devices: census.adapters.into_iter().map(device).collect(),
        failures: census.failures,
        why_unlisted: |function| match ibv::load_libefa() {
            Ok(()) => advice::unlisted(function, Path::new("/dev")),
            Err(error) => format!("{error}; {}", advice::INSTALL),
        },
    }
}

impl VerbsDevice {
    /// Opens the RDMA device `name`, with the GID at `gid_index`, which on EFA is 0.
    ///
    /// A device of another make, such as soft-RoCE, has only [datagram](crate::QpKind::Datagram)
    /// queue pairs. That is for testing without an adapter.
    pub fn open(name: &str, gid_index: u8) -> Result<Self, Error> {
        let adapter = Arc::new(Adapter::construct_with_name(name, gid_index)?);
        let others = census().adapters;
        let gids = others.iter().chain([&adapter]).map(|adapter| adapter.attr.gid).collect();
        Ok(Self::construct(adapter, gids))
    }

    fn construct(adapter: Arc<Adapter>, local_gids: Vec<Gid>) -> Self {
        Self { attr: adapter.device_attr(), adapter, local_gids, handles: Mutex::default() }
    }

    /// Closes it, as dropping does.
    pub fn close(self) {}

    fn handles(&self) -> Result<Arc<AhTable>, Error> {
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handles) = &*handles {
            return Ok(handles.clone());
        }
        ForkSafety::supply().map_err(Error::os("prepare for `fork`"))?;
        let pd = Pd::construct(&self.adapter.context).map_err(advice::domain)?;
        Ok(handles.insert(Arc::new(AhTable::construct(self.adapter.clone(), pd))).clone())
    }

    /// The driver refuses an access that the adapter cannot serve. The layers above emulate those.
    fn servable(&self, mut access: Access) -> Access {
        if !self.attr.caps.rdma_read {
            access -= Access::REMOTE_READ;
        }
        if !self.attr.caps.rdma_write {
            access -= Access::REMOTE_WRITE;
        }
        access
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

    fn gda_cq_open(&self, depth: usize, memory: Option<Memory>) -> Result<Arc<dyn GdaCq>, Error> {
        Ok(Arc::new(VerbsGdaCq::construct(self.handles()?, depth, memory.as_ref())?))
    }

    fn gda_qp_open(
        &self,
        tx: &Arc<dyn GdaCq>,
        rx: &Arc<dyn GdaCq>,
        attr: &QpAttr,
    ) -> Result<Box<dyn GdaQp>, Error> {
        Ok(Box::new(VerbsGdaQp::construct(&self.handles()?, tx, rx, attr)?))
    }

    fn register(&self, memory: Memory) -> Result<Registration, Error> {
        let (handles, access) = (self.handles()?, self.servable(memory.access()));
        if memory.range().is_empty() {
            // The driver registers no empty range, so the keys are to a byte that nobody uses.
            let chunk = Chunk::construct(&handles.pd, 1, access).map_err(advice::memory)?;
            let (lkey, rkey) = chunk.keys();
            return Ok(Registration::construct(lkey, rkey, chunk));
        }
        let mr = Mr::construct(&handles.pd, &memory, access).map_err(advice::memory)?;
        let (lkey, rkey) = mr.keys();
        Ok(Registration::construct(lkey, rkey, mr))
    }

    fn interconnects(&self, registration: &Registration) -> Result<Interconnects, Error> {
        // The keys of an empty range are not to the caller's memory.
        let Some(mr) = registration.revoker.downcast_ref::<Mr>() else {
            return Ok(Interconnects::default());
        };
        mr.interconnects().map_err(Error::os("query a memory region through libefa"))
    }

    /// A child must not find buffers missing that its parent has long finished with.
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
                handles.sweep(Sweep::Always, || {});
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
