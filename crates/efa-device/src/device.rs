//! The control path of every device: opening queue pairs and registering memory.

use std::any::Any;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::internal::DirectPort;
use crate::{
    AdapterAttr, AdapterCntr, AdapterCq, Addr, AnyQp, Caps, CntrAttr, CqAttr, DirectQueues, Error,
    Interconnects, Memory, ParseError, QpAttr, Registration, gda,
};

/// An open device with one protection domain: its keys work on all its queue pairs.
///
/// Queue pairs and registrations keep alive what they need, and may outlive it. Only this crate
/// implements it: safe code above relies on a dropped [`Registration`] ending all access to its
/// memory.
pub trait Device: Sealed + fmt::Debug + Send + Sync {
    /// Returns the device's name, kind and capabilities.
    fn attr(&self) -> &DeviceAttr;

    /// Opens a queue pair with an address of its own and receives posted.
    ///
    /// # Errors
    /// [`Error::Os`] or [`Error::Driver`] if queues, descriptors or lockable memory have run out,
    /// and [`Error::NoDevice`] for a kind of queue pair that the device lacks.
    fn qp_open(&self, attr: &QpAttr) -> Result<AnyQp, Error>;

    /// Opens a completion queue for direct queue pairs.
    ///
    /// # Errors
    /// [`Error::Unsupported`] without [`Caps::direct_qp`], [`Error::Os`] for a bad depth or bad
    /// memory, and [`Error::Driver`] if the adapter has no more queues.
    fn cq_open(&self, _attr: &CqAttr) -> Result<Arc<dyn AdapterCq>, Error> {
        Err(gda::no_rings())
    }

    /// Opens a hardware counter at zero, for direct queue pairs.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device has none, [`Error::Os`] for bad memory, and
    /// [`Error::Driver`] if the adapter has no more.
    fn cntr_open(&self, _attr: &CntrAttr) -> Result<Arc<dyn AdapterCntr>, Error> {
        Err(Error::Unsupported("only an EFA adapter has hardware counters".into()))
    }

    /// Opens a queue pair on which only its owner posts, receives too. It keeps `queues` alive.
    ///
    /// # Errors
    /// [`Error::Unsupported`] without [`Caps::direct_qp`], [`Error::Os`] for another device's queue
    /// or counter, and [`Error::Driver`] if the adapter has no more queue pairs.
    fn direct_qp_open(&self, _attr: &QpAttr, _queues: &DirectQueues) -> Result<DirectPort, Error> {
        Err(gda::no_rings())
    }

    /// Registers `memory`, so that requests can name it by keys. `shm` and `udp` need no keys.
    ///
    /// # Errors
    /// [`Error::Driver`] or [`Error::Os`] at a limit of locked memory or regions, or if the range
    /// is not mapped for the access.
    fn register(&self, _memory: Memory) -> Result<Registration, Error> {
        Ok(Registration::construct(0, 0, ()))
    }

    /// Returns how the device reaches a registration's memory. A software device has no
    /// interconnects.
    ///
    /// # Errors
    /// [`Error::Os`] if libefa or the driver lacks `efadv_query_mr`.
    fn interconnects(&self, _registration: &Registration) -> Result<Interconnects, Error> {
        Ok(Interconnects::default())
    }

    /// Returns whether the device stores each aligned 128 bytes of an `operation` in order, and only
    /// once. A reader that sees the last byte of such a block then sees all of it.
    ///
    /// # Errors
    /// [`Error::Os`] or [`Error::Driver`] if the queue pair that is needed to ask cannot be opened.
    fn is_in_order_aligned_128(&self, _operation: InOrder) -> Result<bool, Error> {
        Ok(false)
    }

    /// Returns whether a registration cache is worthwhile and safe on this device.
    fn gains_from_caching(&self) -> bool {
        false
    }

    /// Makes sure that registered memory stays this process's when it forks (`ibv_fork_init`).
    ///
    /// # Errors
    /// [`Error::Driver`] if the process has registered memory already, on a kernel that needs this.
    fn protect_from_fork(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Holds an address handle for the adapter of `peer`, as a route does. The peer may then use
    /// RDMA, and its packets name their sender. A software device needs none and returns `None`.
    ///
    /// # Errors
    /// [`Error::Unreachable`] for a GID that the adapter rejects, [`Error::Driver`] if it has no
    /// more.
    fn addr_handle(&self, _peer: &Addr) -> Result<Option<AddrHandle>, Error> {
        Ok(None)
    }

    /// Checks an address without sending anything.
    ///
    /// # Errors
    /// [`Error::Unreachable`] if this device could never reach it.
    fn check_addr(&self, addr: &Addr) -> Result<(), Error>;

    /// Returns whether `addr` is on this host, and so worth trying through shared memory.
    fn is_local(&self, addr: &Addr) -> bool;
}

/// An operation that [`Device::is_in_order_aligned_128`] is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InOrder {
    /// A packet, as it is stored in the buffer of its receive WQE.
    Send,
    /// An RDMA write.
    Write,
}

/// No other crate can name this trait, so none can implement [`Device`].
pub trait Sealed {}

/// A reference to an adapter's address handle, from [`Device::addr_handle`].
#[derive(Debug)]
pub struct AddrHandle {
    pub(crate) _held: Arc<dyn Any + Send + Sync>,
    pub(crate) number: Option<u16>,
}

impl AddrHandle {
    /// Returns the handle's number (AHN), by which an EFA adapter's WQEs and CQEs name the peer.
    pub fn number(&self) -> Option<u16> {
        self.number
    }
}

/// A device's name, kind and capabilities.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceAttr {
    /// The name, such as `efa_0` or `shm`.
    pub name: String,
    /// The kind of device.
    pub backend: Backend,
    /// The capabilities of its queue pairs.
    pub caps: Caps,
    /// The adapter's identity and limits, if the device is hardware.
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
