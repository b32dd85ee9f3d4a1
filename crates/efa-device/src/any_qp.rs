//! A queue pair of any backend, dispatched by a branch rather than through a table.

use std::time::Duration;

use efa_os::wait::WaitHandle;

use crate::shm::ShmQp;
#[cfg(feature = "sim")]
use crate::sim::SimQp;
use crate::udp::UdpQp;
use crate::{
    Addr, Caps, Error, FillResult, Outgoing, PostError, Qp, Remote, Route, Sge, Sink, Writer,
};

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
    /// With the simulator compiled in, it counts as an adapter, so that it runs the same fast paths.
    #[cfg(feature = "sim")]
    pub(crate) fn adapter(&mut self) -> Option<&mut Self> {
        Some(self).filter(|qp| !matches!(qp, Self::Shm(_) | Self::Udp(_)))
    }

    #[inline(always)]
    #[cfg(all(not(feature = "sim"), target_os = "linux"))]
    pub(crate) fn adapter(&mut self) -> Option<&mut crate::verbs::qp::VerbsQp> {
        if let Self::Verbs(qp) = self { Some(qp) } else { None }
    }

    // lint-naming: allow(os-home) only Linux has the `verbs` backend
    #[cfg(not(any(feature = "sim", target_os = "linux")))]
    #[inline(always)]
    pub(crate) fn adapter(&mut self) -> Option<&mut Self> {
        None
    }

    /// Runs `visitor` on the backend's own type.
    #[inline(always)]
    pub fn accept<V: QpVisitor>(&mut self, visitor: V) -> V::Output {
        dispatch!(self, qp => visitor.visit(&mut **qp))
    }
}

impl Qp for AnyQp {
    fn addr(&self) -> Addr {
        dispatch!(self, qp => qp.addr())
    }

    #[inline]
    fn caps(&self) -> &Caps {
        dispatch!(self, qp => qp.caps())
    }

    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        dispatch!(self, qp => qp.route_alloc(to))
    }

    fn route_release(&mut self, route: Route) {
        dispatch!(self, qp => qp.route_release(route))
    }

    #[inline]
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        dispatch!(self, qp => qp.send(route, packet, fill))
    }

    #[inline]
    fn send_immediate<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        immediate: u32,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        dispatch!(self, qp => qp.send_immediate(route, packet, immediate, fill))
    }

    #[inline]
    fn read(
        &mut self,
        route: &Route,
        local: Sge,
        from: Remote,
        token: u64,
    ) -> Result<(), PostError> {
        dispatch!(self, qp => qp.read(route, local, from, token))
    }

    #[inline]
    fn write(
        &mut self,
        route: &Route,
        local: Sge,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
    ) -> Result<(), PostError> {
        dispatch!(self, qp => qp.write(route, local, to, immediate, token))
    }

    #[inline]
    fn write_copy<F: FillResult>(
        &mut self,
        route: &Route,
        len: usize,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        dispatch!(self, qp => qp.write_copy(route, len, to, immediate, token, fill))
    }

    #[inline(always)]
    fn flush(&mut self) {
        dispatch!(self, qp => qp.flush())
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) {
        dispatch!(self, qp => qp.poll(sink))
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        dispatch!(self, qp => qp.pause_receiving(is_paused))
    }

    fn reserve_receives(&mut self, count: usize) {
        dispatch!(self, qp => qp.reserve_receives(count))
    }

    fn arm(&mut self) -> bool {
        dispatch!(self, qp => qp.arm())
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        dispatch!(self, qp => qp.wait_handle())
    }

    fn retransmissions(&self) -> u64 {
        dispatch!(self, qp => qp.retransmissions())
    }

    fn now(&self) -> Duration {
        dispatch!(self, qp => qp.now())
    }
}
