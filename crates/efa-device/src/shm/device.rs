//! Shared memory as a device of its own.

use std::net::Ipv6Addr;

use super::{CAPS, ShmQp};
use crate::{Addr, AnyQp, Backend, Device, DeviceAttr, Error, QpAttr};

/// The device that reaches the processes of this user on this host.
#[derive(Debug)]
pub struct ShmDevice {
    attr: DeviceAttr,
    host: u32,
}

impl ShmDevice {
    /// Opens the device.
    ///
    /// # Errors
    /// [`Error::Os`] if the host's identity cannot be read, as when `/proc` is not mounted.
    pub fn open() -> Result<Self, Error> {
        let attr =
            DeviceAttr { name: "shm".to_owned(), backend: Backend::Shm, caps: CAPS, adapter: None };
        Ok(Self {
            attr,
            host: efa_os::host::host_id().map_err(Error::os("identify this host"))? as u32,
        })
    }

    /// Closes the device, as dropping it does.
    pub fn close(self) {}
}

impl crate::device::Sealed for ShmDevice {}

impl Device for ShmDevice {
    fn attr(&self) -> &DeviceAttr {
        &self.attr
    }

    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error> {
        let random = efa_os::host::random();
        let addr = Addr {
            gid: Ipv6Addr::LOCALHOST.octets(),
            qpn: random as u16,
            connid: (random >> 33) as u32,
            host: self.host.into(),
        };
        Ok(AnyQp::Shm(Box::new(ShmQp::construct(addr, attr, false)?)))
    }

    fn check_addr(&self, addr: &Addr) -> Result<(), Error> {
        let why = "it is on another host or in another network namespace, which shm cannot reach";
        if self.is_local(addr) { Ok(()) } else { Err(Error::Unreachable { addr: *addr, why }) }
    }

    fn is_local(&self, addr: &Addr) -> bool {
        addr.host_id() == self.host
    }
}
