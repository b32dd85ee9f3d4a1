//! A queue pair on a UDP socket: the owner's calls.

use std::io;
use std::time::Duration;

use efa_os::wait::{Notifier, WaitHandle};

use super::driver::{self, Driver};
use super::keeper::{ABSENCE, Keeper};
use super::peer::Haste;
use super::socket::Socket;
use super::tail::Tail;
use super::transport::Transport;
use super::{CAPS, MILLISECOND, Nanos, UdpDevice, iface};
use crate::{
    Addr, Caps, Error, Fault, FillResult, Outgoing, PostError, Qp, QpAttr, Remote, Route, Sge,
    Sink, Writer,
};

/// After this long without data, polls stop reading the socket and leave it to the keeper.
const IDLE: Nanos = 200 * MILLISECOND;

/// A queue pair on a UDP socket. Its GID is the IP address, and its number the port.
///
/// Dropping it tells its peers, and waits at most a quarter of a second for them to confirm.
#[derive(Debug)]
pub struct UdpQp {
    keeper: Keeper,
    has_unflushed: bool,
    addr: Addr,
    /// What the owner sleeps on, if it may.
    bell: Option<Notifier>,
}

impl UdpQp {
    pub(super) fn construct(device: &UdpDevice, attr: &QpAttr) -> Result<Self, Error> {
        let failed = || Error::os::<io::Error>("open a UDP queue pair");
        let socket = Socket::construct(device.ip).map_err(failed())?;
        let addr = Addr {
            gid: iface::gid(device.ip),
            qpn: socket.socket.local_addr().map_err(failed())?.port(),
            connid: ((efa_os::host::random() >> 33) as u32).max(1),
            host: device.host.into(),
        };
        let transport = Transport::construct(addr.connid, attr, device.timeout.as_nanos() as Nanos);
        let bell = attr.may_sleep.then(Notifier::construct).transpose().map_err(failed())?;
        let keeper = Keeper::construct(Driver::construct(transport, socket), bell.clone());
        Ok(Self { keeper: keeper.map_err(failed())?, has_unflushed: false, addr, bell })
    }

    #[inline(never)]
    fn flush_posted(&mut self) {
        self.has_unflushed = false;
        let Some(mut state) = self.keeper.lock() else { return };
        let now = driver::now();
        state.driver.flush(now);
        // An owner that only sends keeps the keeper away, and so must do its work.
        if now >= state.driver.read_at + ABSENCE {
            state.driver.tend(now, Haste::MayWait);
        }
        self.keeper.note_visit(state, Some(now));
    }

    #[inline(never)]
    fn poll_socket(&mut self, sink: &mut impl Sink) {
        self.has_unflushed = false;
        let Some(mut state) = self.keeper.lock() else { return };
        let now = driver::now();
        state.driver.poll(now, sink);
        let transport = &state.driver.transport;
        let is_active = transport.has_events() || now < transport.used_at() + IDLE;
        self.keeper.set_active(is_active);
        self.keeper.note_visit(state, is_active.then_some(now));
    }
}

impl Qp for UdpQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    #[inline]
    fn caps(&self) -> &Caps {
        &CAPS
    }

    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        let socket = iface::check_route(&self.addr, to)?;
        let why = "this endpoint belongs to the parent of this forked process";
        let mut state = self.keeper.lock().ok_or(Error::Unreachable { addr: *to, why })?;
        Ok(Route { index: state.driver.transport.route(socket, to.connid) as u32, is_shm: false })
    }

    fn route_release(&mut self, route: Route) {
        if let Some(mut state) = self.keeper.lock() {
            state.driver.transport.unroute(route.index as usize);
        }
    }

    #[inline]
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        Outgoing { len, tail, token, .. }: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        if len.saturating_add(tail.map_or(0, |tail| tail.size() as usize)) > CAPS.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        let mut state = self.keeper.lock().ok_or(PostError::Failed(Fault::FLUSHED))?;
        self.has_unflushed = true;
        self.keeper.set_active(true);
        state.driver.transport.post((route.index as usize, token), (len, Tail(tail)), fill)
    }

    fn read(&mut self, _: &Route, _: Sge, _: Remote, _: u64) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    fn write(
        &mut self,
        _: &Route,
        _: Sge,
        _: Remote,
        _: Option<u32>,
        _: u64,
    ) -> Result<(), PostError> {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.has_unflushed {
            self.flush_posted();
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        if self.keeper.is_active() {
            self.poll_socket(sink);
        }
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        if let Some(mut state) = self.keeper.lock() {
            state.driver.transport.pause_receiving(is_paused);
        }
    }

    /// The keeper watches the socket and the timers meanwhile, and rings.
    fn arm(&mut self) -> bool {
        let (Some(bell), Some(mut state)) = (&self.bell, self.keeper.lock()) else { return false };
        bell.arm();
        if !self.keeper.is_active() {
            return true;
        }
        if !state.driver.transport.has_events() {
            state.driver.tend(driver::now(), Haste::Now);
        }
        let is_idle = !state.driver.transport.has_events();
        if is_idle {
            self.keeper.set_active(false);
            self.keeper.note_visit(state, None);
        }
        is_idle
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.bell.as_ref().map(Notifier::wait_handle)
    }

    fn retransmissions(&self) -> u64 {
        self.keeper.lock().map_or(0, |state| state.driver.transport.retransmissions())
    }

    fn now(&self) -> Duration {
        efa_os::host::now()
    }
}
