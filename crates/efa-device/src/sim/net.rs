//! The handle by which a test controls the simulation, whose whole state is a [`World`].

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::SimDevice;
use super::world::{Clock, World};
use crate::{Addr, Device, Fault, Gid};

/// How a simulated network behaves. The default has no delays, no injected errors and no RDMA.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SimAttr {
    /// The seed of every random choice.
    pub seed: u64,
    /// The maximum packet size.
    pub packet_size: usize,
    /// The most requests that a queue pair may have outstanding.
    pub tx_depth: usize,
    /// The most packets that a queue pair holds unpolled. Further sends to it get RNR.
    pub rx_depth: usize,
    /// Each packet, RDMA request and completion takes a random time up to this, so that all of
    /// them overtake each other. With zero they keep their order.
    pub max_delay: Duration,
    /// The share of posts that find the send queue [full](crate::PostError) although there is room.
    pub refusal_rate: f64,
    /// The share of sends that get [`Fault::RNR`] although there is room.
    pub rnr_rate: f64,
    /// Whether the devices offer RDMA read.
    pub rdma_read: bool,
    /// Whether the devices offer RDMA write.
    pub rdma_write: bool,
    /// The longest RDMA request.
    pub max_rdma_size: usize,
}

impl Default for SimAttr {
    fn default() -> Self {
        Self {
            seed: 0,
            packet_size: 8928,
            tx_depth: 4096,
            rx_depth: 8192,
            max_delay: Duration::ZERO,
            refusal_rate: 0.0,
            rnr_rate: 0.0,
            rdma_read: false,
            rdma_write: false,
            max_rdma_size: 1 << 30,
        }
    }
}

crate::setters!(SimAttr {
    seed: u64,
    packet_size: usize,
    tx_depth: usize,
    rx_depth: usize,
    max_delay: Duration,
    refusal_rate: f64,
    rnr_rate: f64,
    rdma_read: bool,
    rdma_write: bool,
    max_rdma_size: usize,
});

/// What a [filter](SimNet::set_filter) does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Delivers the packet.
    Deliver,
    /// Answers "receiver not ready" ([`Fault::RNR`]). The filter sees each retry of the packet.
    Refuse,
    /// Delivers the packet after this long.
    Delay(Duration),
    /// Drops the packet, and fails its send with this fault.
    Fail(Fault),
}

/// A simulated network. Clones are handles to the same one.
#[derive(Clone)]
pub struct SimNet {
    world: Arc<Mutex<World>>,
    clock: Clock,
}

impl SimNet {
    /// Opens a network with no hosts, at time zero.
    pub fn open(attr: SimAttr) -> Self {
        let clock = Clock::default();
        Self { world: Arc::new(Mutex::new(World::new(attr, clock.clone()))), clock }
    }

    /// Closes this handle, as dropping does. Devices and queue pairs keep the network alive.
    pub fn close(self) {}

    /// Adds a host with a GID of its own.
    pub fn device(&self) -> Arc<dyn Device> {
        Arc::new(SimDevice::construct(self.clone()))
    }

    /// Returns the virtual time.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Advances the clock, and delivers whatever falls due.
    pub fn advance(&self, time: Duration) {
        self.world().advance(time);
    }

    /// Sets how far each poll moves the clock, which is a microsecond at first. A long tick gets a
    /// call that waits through its time in few polls.
    pub fn set_tick(&self, tick: Duration) {
        self.world().tick = tick;
    }

    /// Makes the queue pair at `addr` vanish, as in a crash. Its polls report nothing more.
    ///
    /// Requests to it fail with [`Fault::UNRESPONSIVE`], or with [`Fault::NO_QP`] while another
    /// queue pair has its number. Those to one that was merely dropped always get `NO_QP`.
    pub fn kill(&self, addr: &Addr) {
        self.world().kill(addr);
    }

    /// Cuts off the adapter with this GID, or with `false` connects it again. Requests from and to it
    /// fail with [`Fault::UNRESPONSIVE`] after 50 ms, even those that have already arrived.
    pub fn cut_off(&self, gid: Gid, is_cut_off: bool) {
        self.world().links.entry(gid).or_default().is_cut_off = is_cut_off;
    }

    /// Makes the requests of the adapter with this GID leave one after another, at this speed.
    pub fn set_speed(&self, gid: Gid, bytes_per_second: u64) {
        self.world().links.entry(gid).or_default().bytes_per_second = bytes_per_second;
    }

    /// Makes memory registration fail, as at the locked-memory limit, or with `false` work again.
    pub fn refuse_registrations(&self, refuse: bool) {
        self.world().regions.is_full = refuse;
    }

    /// Makes a registration fail if it would bring the total past `max` bytes.
    pub fn limit_registered_bytes(&self, max: usize) {
        self.world().regions.max_bytes = Some(max);
    }

    /// Returns how many bytes are registered, on all hosts together.
    pub fn registered_bytes(&self) -> usize {
        self.world().regions.bytes()
    }

    /// Describes every misuse of memory so far: a source that changed, or a registration that was
    /// dropped, between the post of a request and the poll of its completion.
    pub fn violations(&self) -> Vec<String> {
        self.world().violations.clone()
    }

    /// Whether the network is idle: no request is outstanding, and no packet waits to be polled.
    pub fn is_quiet(&self) -> bool {
        self.world().is_idle()
    }

    /// Shows each packet to `filter`, with its sender and receiver, as it is about to arrive.
    ///
    /// The filter runs with the network locked: of all its methods, call only [`now`](Self::now).
    pub fn set_filter(&self, filter: impl FnMut(&Addr, &Addr, &[u8]) -> Verdict + Send + 'static) {
        let earlier = self.world().filter.replace(Box::new(filter));
        // Drop it outside the lock: it may own a queue pair or a registration, whose drop locks.
        drop(earlier);
    }

    /// Locks the network. Poison is ignored, or a failed assertion in a filter would cause an
    /// abort.
    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for SimNet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimNet").field("now", &self.now()).finish_non_exhaustive()
    }
}
