//! Dispatches a call to a queue pair: [`Port`] by the route, and [`AnyQp`] by the backend. Both branch,
//! where a table of functions would prevent inlining.

use std::sync::{Arc, Once};
use std::time::Duration;

use efa_os::wait::WaitHandle;

use crate::shm::{KeyTable, PeerMemory, RingState, ShmQp};
#[cfg(feature = "sim")]
use crate::sim::SimQp;
use crate::udp::UdpQp;
use crate::{
    Addr, Backend, Caps, Device, Error, Fault, FillResult, Outgoing, PostError, Qp, QpAttr,
    RdmaBatch, Remote, Route, Sge, Sink, Writer,
};

/// A device's queue pair, with a shared-memory one beside it for peers on the same host.
///
/// Its methods are those of [`Qp`]. Each route uses one of the two, chosen when it is made.
#[derive(Debug)]
pub struct Port {
    shm: Option<Box<ShmQp>>,
    net: Option<AnyQp>,
    device: Arc<dyn Device>,
    addr: Addr,
    owner: efa_os::process::Owner,
}

impl Port {
    /// Opens a queue pair on `device`. With `shm`, peers on this host bypass it.
    ///
    /// # Errors
    /// Those of [`Device::qp_open`], for either queue pair.
    pub fn open(device: Arc<dyn Device>, attr: &QpAttr, shm: bool) -> Result<Self, Error> {
        let qp = device.qp_open(attr)?;
        let addr = qp.addr();
        let (shm, net) = match qp {
            AnyQp::Shm(qp) => (Some(qp), None),
            net if shm && device.is_local(&addr) => {
                (Some(Box::new(ShmQp::construct(addr, attr, true)?)), Some(net))
            }
            net => (None, Some(net)),
        };
        let addr = shm.as_ref().map_or(addr, |shm| shm.addr());
        Ok(Self { shm, net, device, addr, owner: efa_os::process::Owner::default() })
    }

    /// Closes both queue pairs, as dropping does.
    pub fn close(self) {}

    /// Returns whether this is a forked child's copy. Dropping it is harmless; any other use takes
    /// the parent's packets. It costs a system call.
    pub fn is_inherited(&self) -> bool {
        !self.owner.is_this_process()
    }

    /// Returns the address at which peers reach both queue pairs.
    pub fn addr(&self) -> Addr {
        self.addr
    }

    /// Returns the capabilities of the queue pair of `route`.
    pub fn caps(&self, route: &Route) -> &Caps {
        match (&self.shm, &self.net) {
            (Some(shm), _) if route.is_shm => shm.caps(),
            (_, Some(net)) => net.caps(),
            _ => &self.device.attr().caps,
        }
    }

    /// Returns the kind of device that `route` uses.
    pub fn backend(&self, route: &Route) -> Backend {
        if route.is_shm { Backend::Shm } else { self.device.attr().backend }
    }

    /// Returns how many datagrams the network device has retransmitted.
    pub fn retransmissions(&self) -> u64 {
        self.net.as_ref().map_or(0, Qp::retransmissions)
    }

    /// Allocates a route to `to`. A local peer is reached through the network device if it does not
    /// listen on shared memory, as with the C provider, or if either end is short of descriptors.
    ///
    /// # Errors
    /// Those of [`Qp::route_alloc`]: an unusable address, or a resource that has run out.
    pub fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        let local = self.net.is_none() || self.device.is_local(to);
        let by_shm = self.shm.as_mut().filter(|_| local).map(|shm| shm.route_alloc(to));
        match (by_shm, &mut self.net) {
            (None | Some(Err(Error::Unreachable { .. })), Some(net)) => net.route_alloc(to),
            (Some(Err(error)), Some(net)) => {
                static g_warned: Once = Once::new();
                g_warned.call_once(|| tracing::warn!("reaching some peers of this host through the network device, more slowly: {error}"));
                net.route_alloc(to)
            }
            (Some(result), _) => result,
            (None, None) => unreachable!("a port has a queue pair"),
        }
    }

    /// Allocates a network route to the peer of a shared-memory `route`, if the device has RDMA.
    /// Its address handle also lets that peer's RDMA requests in.
    pub fn adapter_route(&mut self, route: &Route, to: &Addr) -> Option<(Route, Caps)> {
        let net = self.net.as_mut().filter(|net| route.is_shm && net.caps().rdma_read)?;
        Some((net.route_alloc(to).ok()?, *net.caps()))
    }

    /// Allocates a network route to this port itself, for RDMA reads within its own memory.
    ///
    /// # Errors
    /// Those of [`Qp::route_alloc`], and [`Error::Unsupported`] if there is no network device.
    pub fn loopback_route(&mut self) -> Result<Route, Error> {
        let no_net = || Error::Unsupported("shared memory has no RDMA".into());
        self.net.as_mut().ok_or_else(no_net)?.route_alloc(&self.addr)
    }

    /// Lets peers on this host read and write the regions in `keys` by themselves.
    pub fn publish_keys(&mut self, keys: &KeyTable) {
        self.shm.iter_mut().for_each(|shm| shm.publish_keys(keys));
    }

    /// Asks peers on this host to send a packet after each direct read or write, for counting.
    pub fn count_accesses(&mut self) {
        self.shm.iter_mut().for_each(|shm| shm.count_accesses());
    }

    /// Returns the regions of the peer of `route`, if this process can reach them by itself.
    #[inline(always)]
    pub fn peer_memory(&mut self, route: &Route) -> Option<&mut PeerMemory> {
        Some(self.peer_memory_and_ring(route)?.0)
    }

    /// Returns the same, with the ring that carries packets to that peer.
    #[inline(always)]
    pub fn peer_memory_and_ring(
        &mut self,
        route: &Route,
    ) -> Option<(&mut PeerMemory, RingState<'_>)> {
        self.local(route)?.peer_memory(route)
    }

    /// Makes the next poll look for peers on this host that have come or gone.
    pub fn check_peers(&mut self) {
        self.shm.iter_mut().for_each(|shm| shm.check_peers());
    }

    /// Releases a route. Requests already posted on it still complete.
    pub fn route_release(&mut self, route: Route) {
        match (route.is_shm, &mut self.shm, &mut self.net) {
            (true, Some(shm), _) => shm.route_release(route),
            (false, _, Some(net)) => net.route_release(route),
            _ => {}
        }
    }

    /// Returns the shared-memory queue pair, if `route` uses it. Code that is compiled for this
    /// type sees its capabilities as constants.
    #[inline]
    pub fn local(&mut self, route: &Route) -> Option<&mut ShmQp> {
        self.shm.as_deref_mut().filter(|_| route.is_shm)
    }

    /// Returns the adapter's queue pair, if `route` uses it.
    #[inline]
    pub fn adapter(&mut self, route: &Route) -> Option<&mut (impl Qp + use<>)> {
        self.net(route)?.adapter()
    }

    /// Returns the network queue pair, if `route` uses it.
    #[inline]
    pub fn net(&mut self, route: &Route) -> Option<&mut AnyQp> {
        self.net.as_mut().filter(|_| !route.is_shm)
    }

    /// Posts a packet on the queue pair of `route`.
    ///
    /// # Errors
    /// Those of [`Qp::send`]: no room, a packet that is too long, a bad route, or a failed `fill`.
    #[inline(always)]
    pub fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        match (route.is_shm, &mut self.shm, &mut self.net) {
            (true, Some(shm), _) => shm.send(route, packet, fill),
            (false, _, Some(net)) => net.send(route, packet, fill),
            _ => Err(PostError::Failed(Fault::BAD_ROUTE)),
        }
    }

    /// Rings the network device's doorbell. Shared memory needs none.
    #[inline]
    pub fn flush(&mut self) {
        if let Some(net) = &mut self.net {
            net.flush();
        }
    }

    /// Polls both queue pairs.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) {
        if let Some(shm) = &mut self.shm {
            shm.poll(sink);
        }
        if let Some(net) = &mut self.net {
            net.poll(sink);
        }
    }

    /// Stops or resumes reposting receives, on both queue pairs.
    pub fn pause_receiving(&mut self, is_paused: bool) {
        self.shm.iter_mut().for_each(|shm| shm.pause_receiving(is_paused));
        self.net.iter_mut().for_each(|net| net.pause_receiving(is_paused));
    }

    /// Posts receives on the network device for `count` packets that arrive while nobody polls.
    pub fn reserve_receives(&mut self, count: usize) {
        self.net.iter_mut().for_each(|net| net.reserve_receives(count));
    }

    /// Arms both queue pairs. `false` means "do not sleep, poll again".
    pub fn arm(&mut self) -> bool {
        self.shm.as_mut().is_none_or(|shm| shm.arm()) && self.net.as_mut().is_none_or(Qp::arm)
    }

    /// Returns what to sleep on after [`arm`](Self::arm).
    pub fn wait_handles(&self) -> impl Iterator<Item = WaitHandle<'_>> {
        let shm = self.shm.as_ref().and_then(|shm| shm.wait_handle());
        shm.into_iter().chain(self.net.as_ref().and_then(Qp::wait_handle))
    }

    /// Sleeps until there may be something to poll, for at most `timeout`. It only yields if
    /// the queue pairs cannot be [armed](Qp::arm).
    pub fn sleep(&mut self, timeout: Duration) {
        if self.arm() {
            efa_os::wait::wait_any(self.wait_handles(), timeout)
        } else {
            std::thread::yield_now()
        }
    }

    /// Backs off between polls that have found nothing for `waited`.
    pub fn pause(&mut self, waited: Duration) {
        const STEP: Duration = Duration::from_millis(1);
        match &self.net {
            // At a microsecond a poll, virtual seconds would take real minutes.
            #[cfg(feature = "sim")]
            Some(AnyQp::Sim(qp)) => qp.net.advance(waited / 1024),
            _ if waited < 10 * STEP => self.sleep(STEP),
            _ => std::thread::sleep(STEP),
        }
    }

    /// Returns the device's clock, which is virtual on `sim`.
    pub fn now(&self) -> Duration {
        self.net.as_ref().map_or_else(efa_os::host::now, Qp::now)
    }
}

/// A queue pair of any backend.
#[derive(Debug)]
#[non_exhaustive]
pub enum AnyQp {
    /// A queue pair on shared memory.
    Shm(Box<ShmQp>),
    /// A queue pair on a simulated network.
    #[cfg(feature = "sim")]
    Sim(Box<SimQp>),
    /// A queue pair on a UDP socket.
    Udp(Box<UdpQp>),
    /// A queue pair on an adapter.
    #[cfg(target_os = "linux")]
    Verbs(Box<crate::verbs::qp::VerbsQp>),
}

macro_rules! dispatch {
    ($any:expr, $qp:ident => $call:expr) => {
        match $any {
            AnyQp::Shm($qp) => $call,
            #[cfg(feature = "sim")]
            AnyQp::Sim($qp) => $call,
            AnyQp::Udp($qp) => $call,
            #[cfg(target_os = "linux")]
            AnyQp::Verbs($qp) => $call,
        }
    };
}

/// Code that is compiled once for each backend, so that the choice is made once for all its calls.
pub trait QpVisitor {
    /// The result of [`visit`](Self::visit).
    type Output;

    /// Runs on the queue pair.
    fn visit(self, qp: &mut impl Qp) -> Self::Output;
}

impl AnyQp {
    /// Returns the queue pair of an adapter. The simulator counts as one, to run the same fast
    /// paths.
    #[inline]
    pub(crate) fn adapter(&mut self) -> Option<&mut (impl Qp + use<>)> {
        // lint-naming: allow(os-home) only Linux has the `verbs` backend
        cfg_select! {
            feature = "sim" => Some(self).filter(|qp| !matches!(qp, Self::Shm(_) | Self::Udp(_))),
            target_os = "linux" => if let Self::Verbs(qp) = self { Some(&mut **qp) } else { None },
            _ => None::<&mut Self>,
        }
    }

    /// Runs `visitor` on the backend's own type.
    #[inline]
    pub fn accept<V: QpVisitor>(&mut self, visitor: V) -> V::Output {
        dispatch!(self, qp => visitor.visit(&mut **qp))
    }
}

/// Implements each listed method by calling the backend's method of the same name.
macro_rules! forward {
    ($(
        $(#[$inline:meta])?
        fn $name:ident $(<$fill:ident>)? ($any:ident: $this:ty $(, $argument:ident: $type:ty)*)
        $(-> $result:ty)?;
    )*) => {$(
        $(#[$inline])?
        fn $name $(<$fill: FillResult>)? ($any: $this $(, $argument: $type)*) $(-> $result)? {
            dispatch!($any, qp => qp.$name($($argument),*))
        }
    )*};
}

type Posted = Result<(), PostError>;

impl Qp for AnyQp {
    forward! {
        fn addr(self: &Self) -> Addr;
        #[inline]
        fn caps(self: &Self) -> &Caps;
        fn route_alloc(self: &mut Self, to: &Addr) -> Result<Route, Error>;
        fn route_release(self: &mut Self, route: Route);
        #[inline]
        fn send<F>(self: &mut Self, route: &Route, packet: Outgoing,
            fill: impl FnOnce(Writer<'_>) -> F) -> Posted;
        #[inline]
        fn send_immediate<F>(self: &mut Self, route: &Route, packet: Outgoing, immediate: u32,
            fill: impl FnOnce(Writer<'_>) -> F) -> Posted;
        #[inline]
        fn read(self: &mut Self, route: &Route, local: Sge, from: Remote, token: u64) -> Posted;
        #[inline]
        fn write(self: &mut Self, route: &Route, local: Sge, to: Remote, immediate: Option<u32>,
            token: u64) -> Posted;
        #[inline]
        fn write_with_hint(self: &mut Self, route: &Route, local: Sge, to: Remote,
            immediate: Option<u32>, token: u64, is_high_pps: bool) -> Posted;
        fn rdma_all(self: &mut Self, route: &Route, batch: RdmaBatch<'_>, token: u64) -> usize;
        #[inline]
        fn write_copy<F>(self: &mut Self, route: &Route, len: usize, to: Remote,
            immediate: Option<u32>, token: u64, fill: impl FnOnce(Writer<'_>) -> F) -> Posted;
        #[inline]
        fn flush(self: &mut Self);
        #[inline]
        fn poll(self: &mut Self, sink: &mut impl Sink);
        fn pause_receiving(self: &mut Self, is_paused: bool);
        fn reserve_receives(self: &mut Self, count: usize);
        fn arm(self: &mut Self) -> bool;
        fn wait_handle(self: &Self) -> Option<WaitHandle<'_>>;
        fn retransmissions(self: &Self) -> u64;
        fn now(self: &Self) -> Duration;
    }
}
