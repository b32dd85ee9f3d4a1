//! The adapter of one simulated host.

use std::net::Ipv6Addr;

use super::mr::SimMr;
use super::{SimNet, SimQp};
use crate::{
    Addr, AddrHandle, AnyQp, Backend, Caps, Device, DeviceAttr, Error, Gid, Memory, QpAttr,
    Registration,
};

const LINK_LOCAL: u128 = 0xfe80 << 112;

/// The adapter of one simulated host, made by [`SimNet::device`].
#[derive(Debug)]
pub struct SimDevice {
    net: SimNet,
    gid: Gid,
    attr: DeviceAttr,
}

impl SimDevice {
    pub(super) fn construct(net: SimNet) -> Self {
        let mut world = net.world();
        let index = world.hosts.len();
        let gid = Ipv6Addr::from_bits(LINK_LOCAL + 1 + index as u128).octets();
        world.hosts.insert(gid);
        let sim = &world.attr;
        let caps = Caps {
            packet_size: sim.packet_size,
            send_immediate: true,
            rdma_read: sim.rdma_read,
            rdma_write: sim.rdma_write,
            max_rdma_size: if sim.rdma_read || sim.rdma_write { sim.max_rdma_size } else { 0 },
            ..Caps::default()
        };
        drop(world);
        let attr =
            DeviceAttr { name: format!("sim_{index}"), backend: Backend::Sim, caps, adapter: None };
        Self { net, gid, attr }
    }
}

impl crate::device::Sealed for SimDevice {}

impl Device for SimDevice {
    fn attr(&self) -> &DeviceAttr {
        &self.attr
    }

    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error> {
        let qp = SimQp::construct(self.net.clone(), self.gid, self.attr.caps, attr)?;
        Ok(AnyQp::Sim(Box::new(qp)))
    }

    fn register(&self, memory: Memory) -> Result<Registration, Error> {
        let regions = &mut self.net.world().regions;
        if !regions.has_room_for(&memory) {
            return Err(Error::os("register memory")(std::io::ErrorKind::OutOfMemory));
        }
        let (lkey, rkey) = regions.insert(self.gid, memory);
        Ok(Registration::construct(lkey, rkey, SimMr { net: self.net.clone(), lkey }))
    }

    fn gains_from_caching(&self) -> bool {
        true
    }

    fn addr_handle(&self, peer: &Addr) -> Result<Option<AddrHandle>, Error> {
        let _held = self.net.world().addr_handle(self.gid, peer.gid);
        Ok(Some(AddrHandle { number: None, _held }))
    }

    fn check_addr(&self, _: &Addr) -> Result<(), Error> {
        Ok(())
    }

    /// Always `false`, since shared memory would take the traffic out of the simulation.
    fn is_local(&self, _: &Addr) -> bool {
        false
    }
}
