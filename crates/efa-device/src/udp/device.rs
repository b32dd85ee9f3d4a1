//! An IP address of this host, as a device.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use super::{CAPS, UdpQp, iface};
use crate::{Addr, AnyQp, Backend, Device, DeviceAttr, Error, QpAttr};

/// How to open a [`UdpDevice`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UdpAttr {
    /// The interface to bind to, or one of its addresses. `None` is loopback.
    pub iface: Option<String>,
    /// How long a peer may stay silent before sends to it fail.
    pub timeout: Duration,
}

impl Default for UdpAttr {
    fn default() -> Self {
        Self { iface: None, timeout: Duration::from_secs(20) }
    }
}

crate::setters!(UdpAttr {
    iface: Option<String>,
    timeout: Duration,
});

/// The device that reaches other hosts over an ordinary network. Each queue pair is a socket.
#[derive(Debug)]
pub struct UdpDevice {
    attr: DeviceAttr,
    pub(super) ip: IpAddr,
    pub(super) host: u32,
    pub(super) timeout: Duration,
}

impl UdpDevice {
    /// Opens the device on the interface that `attr` names.
    ///
    /// # Errors
    /// [`Error::NoDevice`] if no interface has that name or address. [`Error::Os`] if a socket
    /// cannot use the address, or the host's identity cannot be read.
    pub fn open(attr: &UdpAttr) -> Result<Self, Error> {
        let ip = iface::resolve(attr.iface.as_deref())?;
        // A loopback that is down may let a socket bind, but not connect.
        UdpSocket::bind((ip, 0)).and_then(|socket| socket.connect(socket.local_addr()?)).map_err(
            Error::os("use a UDP socket on the address of FI_EFA_UDP_IFACE, or loopback"),
        )?;
        let name = "udp".to_owned();
        Ok(Self {
            attr: DeviceAttr { name, backend: Backend::Udp, caps: CAPS, adapter: None },
            ip,
            host: efa_os::host::host_id().map_err(Error::os("identify this host"))? as u32,
            timeout: attr.timeout.clamp(Duration::from_millis(1), Duration::from_hours(24 * 365)),
        })
    }

    /// Closes the device, as dropping it does.
    pub fn close(self) {}

    /// Returns the address that the device's sockets are bound to.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }
}

impl crate::device::Sealed for UdpDevice {}

impl Device for UdpDevice {
    fn attr(&self) -> &DeviceAttr {
        &self.attr
    }

    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error> {
        Ok(AnyQp::Udp(Box::new(UdpQp::construct(self, attr)?)))
    }

    /// Accepts every address on this host, since shared memory may reach one that the socket
    /// cannot.
    fn check_addr(&self, addr: &Addr) -> Result<(), Error> {
        if addr.host_id() == self.host { Ok(()) } else { iface::check(self.ip, self.host, addr) }
    }

    /// An address learnt from a packet has no host id. It counts as local, since that is worth a
    /// try.
    fn is_local(&self, addr: &Addr) -> bool {
        [self.host, 0].contains(&addr.host_id())
    }
}
