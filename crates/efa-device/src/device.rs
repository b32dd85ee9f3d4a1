//! The control half of the device contract.

use std::any::Any;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{
    AdapterAttr, Addr, AnyQp, Caps, Error, GdaCq, GdaQp, Interconnects, Memory, ParseError, QpAttr,
    Registration, gda,
};

/// An open device with one protection domain: its keys work on all its queue pairs.
///
/// Queue pairs and registrations keep alive what they need, and may outlive it. Only this crate
/// implements it: safe code above relies on a dropped [`Registration`] ending all access to its memory.
pub trait Device: Sealed + fmt::Debug + Send + Sync {
    /// What the device is.
    fn attr(&self) -> &DeviceAttr;

    /// Opens a queue pair with an address of its own and receives posted.
    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error>;

    /// Opens a completion queue for its owner to poll, in the dmabuf `memory` if there is one.
    fn gda_cq_open(&self, _depth: usize, _memory: Option<Memory>) -> Result<Arc<dyn GdaCq>, Error> {
        Err(gda::no_rings())
    }

    /// Opens a queue pair for its owner to post on. It keeps its completion queues alive.
    fn gda_qp_open(
        &self,
        _tx: &Arc<dyn GdaCq>,
        _rx: &Arc<dyn GdaCq>,
        _attr: &QpAttr,
    ) -> Result<Box<dyn GdaQp>, Error> {
        Err(gda::no_rings())
    }

    /// Lets the device reach `memory`.
    fn register(&self, memory: Memory) -> Result<Registration, Error>;

    /// How it reaches the memory of one of its registrations. A software device has no interconnects.
    fn interconnects(&self, _registration: &Registration) -> Result<Interconnects, Error> {
        Ok(Interconnects::default())
    }

    /// Whether registering costs enough, and holding on to it little enough, to keep
    /// registrations for later.
    fn gains_from_caching(&self) -> bool {
        false
    }

    /// Makes sure that registered memory stays this process's when it forks, even at a cost.
    fn protect_from_fork(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Makes the adapter of `peer` known to this one for as long as the result is kept, as a route
    /// does: it may then use RDMA, and its packets name their sender. `None` if that takes nothing.
    fn addr_handle(&self, _peer: &Addr) -> Result<Option<AddrHandle>, Error> {
        Ok(None)
    }

    /// Refuses an address that this device could never reach. It asks nothing of the network.
    fn check_addr(&self, addr: &Addr) -> Result<(), Error>;

    /// Whether `addr` is on this host, and so worth trying through shared memory.
    fn is_local(&self, addr: &Addr) -> bool;
}

/// No other crate can name it, so none can implement [`Device`].
pub trait Sealed {}

/// See [`Device::addr_handle`].
#[derive(Debug)]
pub struct AddrHandle {
    pub(crate) _held: Arc<dyn Any + Send + Sync>,
    pub(crate) number: Option<u16>,
}

impl AddrHandle {
    /// What an EFA adapter calls it in requests and completions.
    pub fn number(&self) -> Option<u16> {
        self.number
    }
}

/// What a device is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceAttr {
    /// Its name, such as `efa_0` or `shm`.
    pub name: String,
    /// Its kind.
    pub backend: Backend,
    /// What its queue pairs can do.
    pub caps: Caps,
    /// The rest, if it is hardware.
    pub adapter: Option<AdapterAttr>,
}

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// EFA hardware.
    Verbs,
    /// UDP sockets.
    Udp,
    /// Shared memory.
    Shm,
    /// The simulator, which only a program can ask for.
    Sim,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Verbs => "verbs",
            Self::Udp => "udp",
            Self::Shm => "shm",
            Self::Sim => "sim",
        })
    }
}

impl FromStr for Backend {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Verbs, Self::Udp, Self::Shm]
            .into_iter()
            .find(|backend| backend.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| ParseError("expected verbs, udp or shm".into()))
    }
}
