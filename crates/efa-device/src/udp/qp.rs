//! A queue pair on a UDP socket: the calls of the application. A *route* is the handle for sending
//! to one peer. A packet's *tail* is payload that stays in the caller's memory.

use std::io;

use efa_os::wait::{Notifier, WaitHandle};

use super::driver::{self, Driver};
use super::peer::Flush;
use super::progress_thread::{ProgressThread, TAKEOVER_DELAY};
use super::socket::Socket;
use super::tail::Tail;
use super::transport::Transport;
use super::{CAPS, MILLISECOND, Nanos, UdpDevice, iface};
use crate::{
    Addr, Caps, Error, Fault, FillResult, Outgoing, PostError, Qp, QpAttr, Route, Sink, Writer,
};

/// After this long without data, polls leave the socket to the progress thread.
const IDLE: Nanos = 200 * MILLISECOND;

/// A queue pair on a UDP socket. Its GID is the IP address, and its number the port.
///
/// Dropping it tells its peers, and waits at most a quarter of a second for them to confirm.
#[derive(Debug)]
pub struct UdpQp {
    progress_thread: ProgressThread,
    has_unflushed: bool,
    addr: Addr,
    /// The wait object, if the queue pair may sleep.
    waiter: Option<Notifier>,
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
        let waiter = attr.may_sleep.then(Notifier::construct).transpose().map_err(failed())?;
        let progress_thread =
            ProgressThread::construct(Driver::construct(transport, socket), waiter.clone());
        Ok(Self {
            progress_thread: progress_thread.map_err(failed())?,
            has_unflushed: false,
            addr,
            waiter,
        })
    }

    #[inline(never)]
    fn flush_posted(&mut self) {
        self.has_unflushed = false;
        let Some(mut state) = self.progress_thread.lock() else { return };
        let now = driver::now();
        state.driver.flush(now);
        // An application that only sends keeps the progress thread idle, so it must read too.
        if now >= state.driver.read_at + TAKEOVER_DELAY {
            state.driver.progress(now, Flush::Deferrable);
        }
        self.progress_thread.record_call(state, Some(now));
    }

    #[inline(never)]
    fn poll_socket(&mut self, sink: &mut impl Sink) {
        self.has_unflushed = false;
        let Some(mut state) = self.progress_thread.lock() else { return };
        let now = driver::now();
        state.driver.poll(now, sink);
        let transport = &state.driver.transport;
        let is_active = transport.has_events() || now < transport.common.used_at + IDLE;
        self.progress_thread.set_active(is_active);
        self.progress_thread.record_call(state, is_active.then_some(now));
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
        let mut state = self.progress_thread.lock().ok_or(Error::Unreachable { addr: *to, why })?;
        Ok(Route { index: state.driver.transport.route(socket, to.connid) as u32, is_shm: false })
    }

    fn route_release(&mut self, route: Route) {
        if let Some(mut state) = self.progress_thread.lock() {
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
        let mut state = self.progress_thread.lock().ok_or(PostError::Failed(Fault::FLUSHED))?;
        self.has_unflushed = true;
        self.progress_thread.set_active(true);
        state.driver.transport.post((route.index as usize, token), (len, Tail(tail)), fill)
    }

    #[inline]
    fn flush(&mut self) {
        if self.has_unflushed {
            self.flush_posted();
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        if self.progress_thread.is_active() {
            self.poll_socket(sink);
        }
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        if let Some(mut state) = self.progress_thread.lock() {
            state.driver.transport.common.is_paused = is_paused;
        }
    }

    /// While the application sleeps, the progress thread serves the socket and the timers.
    fn arm(&mut self) -> bool {
        let (Some(waiter), Some(mut state)) = (&self.waiter, self.progress_thread.lock()) else {
            return false;
        };
        waiter.arm();
        if !self.progress_thread.is_active() {
            return true;
        }
        if !state.driver.transport.has_events() {
            state.driver.progress(driver::now(), Flush::Immediate);
        }
        let is_idle = !state.driver.transport.has_events();
        if is_idle {
            self.progress_thread.set_active(false);
            self.progress_thread.record_call(state, None);
        }
        is_idle
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.waiter.as_ref().map(Notifier::wait_handle)
    }

    fn retransmissions(&self) -> u64 {
        self.progress_thread.lock().map_or(0, |state| state.driver.transport.common.retransmissions)
    }
}
