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
    /// Returns the queue pair of an adapter. The simulator counts as one, to run the same fast
    /// paths.
    #[inline(always)]
    pub(crate) fn adapter(&mut self) -> Option<&mut (impl Qp + use<>)> {
        // lint-naming: allow(os-home) only Linux has the `verbs` backend
        cfg_select! {
            feature = "sim" => Some(self).filter(|qp| !matches!(qp, Self::Shm(_) | Self::Udp(_))),
            target_os = "linux" => if let Self::Verbs(qp) = self { Some(&mut **qp) } else { None },
            _ => None::<&mut Self>,
        }
    }

    /// Runs `visitor` on the backend's own type.
    #[inline(always)]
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
        fn write_copy<F>(self: &mut Self, route: &Route, len: usize, to: Remote,
            immediate: Option<u32>, token: u64, fill: impl FnOnce(Writer<'_>) -> F) -> Posted;
        #[inline(always)]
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
