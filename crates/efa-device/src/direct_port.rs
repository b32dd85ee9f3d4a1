//! Dispatches a direct endpoint's calls to its queue pair.

// Only Linux has the `verbs` backend, and elsewhere the arguments for it go unused.
#![allow(unused_variables)]

use std::ops::ControlFlow;
use std::time::Duration;

use efa_os::wait::{Notifier, WaitHandle};

use crate::internal::{DirectSink, Done, Port, Reading, Request, Work};
use crate::{
    Addr, Error, Fault, FillResult, Outgoing, PostError, Qp, Route, Sge, WorkRing, Writer,
};

/// The queue pair of an `efa-direct` or datagram endpoint.
///
/// Methods that [`Port`] or [`Qp`] has mean the same here. The others do nothing on a `Buffered`
/// port.
#[derive(Debug)]
pub enum DirectPort {
    /// Any device's ordinary queue pair, which keeps its own buffers posted as receives.
    Buffered(Port),
    /// An adapter's queue pair, on which the endpoint posts the receives.
    #[cfg(target_os = "linux")]
    Verbs(Box<crate::verbs::direct_qp::DirectQp>),
}

macro_rules! dispatch {
    ($any:expr, $qp:ident => $direct:expr, $port:pat => $buffered:expr) => {
        match $any {
            #[cfg(target_os = "linux")]
            DirectPort::Verbs($qp) => $direct,
            DirectPort::Buffered($port) => $buffered,
        }
    };
    ($any:expr, $qp:ident => $call:expr) => {
        dispatch!($any, $qp => $call, $qp => $call)
    };
}

const UNSUPPORTED: PostError = PostError::Failed(Fault::UNSUPPORTED);

impl DirectPort {
    /// Whether the endpoint must post receives, with [`try_recv`](Self::try_recv) or
    /// [`recv_staged`](Self::recv_staged).
    #[inline]
    pub fn takes_receives(&self) -> bool {
        dispatch!(self, _qp => true, _ => false)
    }

    /// Returns whether this is a forked child's copy.
    pub fn is_inherited(&self) -> bool {
        dispatch!(self, qp => qp.is_inherited())
    }

    /// Returns the address at which peers reach the queue pair.
    pub fn addr(&self) -> Addr {
        dispatch!(self, qp => qp.addr())
    }

    /// Returns how many bytes fit in the WQE of a send, and of a write.
    pub fn inline_sizes(&self) -> (usize, usize) {
        dispatch!(self, qp => qp.inline_sizes(), _ => (0, 0))
    }

    /// Returns the rings of the send queue and of the receive queue, and
    /// [exports](crate::AdapterCq::export) the completion queues.
    ///
    /// # Errors
    /// [`Error::Unsupported`] on a `Buffered` port, or if libefa does not expose them.
    pub fn export(&self) -> Result<(WorkRing, WorkRing), Error> {
        dispatch!(self, qp => qp.export(), _ => Err(crate::gda::no_rings()))
    }

    /// Allocates a route to `to`.
    ///
    /// # Errors
    /// Those of [`Qp::route_alloc`]: an unusable address, or a resource that has run out.
    pub fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        dispatch!(self, qp => qp.route_alloc(to))
    }

    /// Releases a route. Requests already posted on it still complete.
    pub fn route_release(&mut self, route: Route) {
        dispatch!(self, qp => qp.route_release(route));
    }

    /// Posts `work` on `local`, and rings the doorbell unless `has_more`. With `is_inline`, `local`
    /// is host memory within the [inline size](Self::inline_sizes), and is copied now. The caller
    /// has checked that the queue pair can do `work`. With `false`, nothing has happened.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        route: &Route,
        work: Work,
        (local, is_inline): (Sge, bool),
        request: Request,
        has_more: bool,
    ) -> bool {
        dispatch!(self, qp => qp.try_post(route, work, (local, is_inline), request, has_more), _ => false)
    }

    /// Posts a packet, with immediate data if the device [has it](crate::Caps::send_immediate).
    ///
    /// On a port that [takes receives](Self::takes_receives), the registered `head` may come before
    /// either the written bytes or the tail.
    ///
    /// # Errors
    /// Those of [`Qp::send`]: no room, a packet that is too long, a bad route, or a failed `fill`.
    #[inline(always)]
    pub fn send<F: FillResult>(
        &mut self,
        route: &Route,
        head: Option<Sge>,
        packet: Outgoing,
        immediate: Option<u32>,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        dispatch!(
            self,
            qp => qp.post(route, Work::Send { immediate }, head, packet, fill),
            port => match immediate {
                _ if head.is_some() => Err(UNSUPPORTED),
                None => port.send(route, packet, fill),
                Some(data) => port.net(route).ok_or(UNSUPPORTED)?.send_immediate(route, packet, data, fill),
            }
        )
    }

    /// Posts an RDMA write of `len` bytes that `fill` writes to a packet buffer.
    ///
    /// # Errors
    /// Those of [`Qp::write_copy`].
    pub fn write_copy<F: FillResult>(
        &mut self,
        route: &Route,
        work: Work,
        len: usize,
        token: u64,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        dispatch!(
            self,
            qp => qp.post(route, work, None, Outgoing::new(len).token(token), fill),
            port => match (port.net(route), work) {
                (Some(qp), Work::Write { to, immediate, .. }) => {
                    qp.write_copy(route, len, to, immediate, token, fill)
                }
                _ => Err(UNSUPPORTED),
            }
        )
    }

    /// Posts an RDMA read or write of `local`.
    ///
    /// # Errors
    /// Those of [`Qp::read`] and [`Qp::write`].
    pub fn rdma(
        &mut self,
        route: &Route,
        work: Work,
        local: Sge,
        token: u64,
    ) -> Result<(), PostError> {
        dispatch!(
            self,
            qp => qp.post(route, work, None, Outgoing::new(0).tail(local).token(token), |_| {}),
            port => match (port.net(route), work) {
                (Some(qp), Work::Read { from }) => qp.read(route, local, from, token),
                (Some(qp), Work::Write { to, immediate, is_high_pps }) => {
                    qp.write_with_hint(route, local, to, immediate, token, is_high_pps)
                }
                _ => Err(UNSUPPORTED),
            }
        )
    }

    /// Returns the most buffers of one receive.
    pub fn recv_sges(&self) -> usize {
        dispatch!(self, qp => qp.recv_sges(), _ => 0)
    }

    /// Posts a receive into [up to](Self::recv_sges) that many buffers, and rings the doorbell unless
    /// `has_more`. Returns `false` if the receive queue is full.
    #[inline(always)]
    pub fn try_recv(&mut self, sges: &[Sge], request: Request, has_more: bool) -> bool {
        dispatch!(self, qp => qp.try_recv(sges, request, has_more), _ => false)
    }

    /// Posts a receive into a buffer of the queue pair. Returns `false` if the queue is full.
    ///
    /// # Errors
    /// [`Error::Driver`] or [`Error::Os`] if no memory can be registered for it.
    pub fn recv_staged(&mut self) -> Result<bool, Error> {
        dispatch!(self, qp => qp.recv_staged(), _ => Ok(false))
    }

    /// Returns how many receives are posted, after one has found no room. With `None` there are none,
    /// and other queue pairs' receives have all the room of the completion queue.
    pub fn recv_capacity(&self) -> Option<usize> {
        dispatch!(self, qp => qp.recv_capacity(), _ => Some(0))
    }

    /// Whether a receive from [`try_recv`](Self::try_recv) is outstanding.
    pub fn holds_callers_buffers(&self) -> bool {
        dispatch!(self, qp => qp.holds_callers_buffers(), _ => false)
    }

    /// Passes each outstanding request from [`try_post`](Self::try_post) to `each`, with its peer.
    pub fn requests(&self, each: impl FnMut(Request, &Addr)) {
        dispatch!(self, qp => qp.requests(each), _ => {});
    }

    /// Whether only the application's own reads may take the send queue's completions.
    pub fn is_tx_exported(&self) -> bool {
        dispatch!(self, qp => qp.is_tx_exported(), _ => false)
    }

    /// Rings the doorbells.
    #[inline]
    pub fn flush(&mut self) {
        dispatch!(self, qp => qp.flush());
    }

    /// Rings the doorbells, and reports a bounded batch of completions to `sink`.
    #[inline(always)]
    pub fn poll(&mut self, reading: Reading, sink: &mut impl DirectSink) {
        dispatch!(self, qp => qp.poll(reading, sink), port => {
            port.flush();
            port.poll(sink);
        });
    }

    /// Passes up to `max` signaled successes to `take`, straight from the one completion queue that
    /// has exactly what `reading` names. `max` is not 0. Returns how many it passed, and whether
    /// nothing is left for [`poll`](Self::poll).
    #[inline(always)]
    pub fn try_poll(
        &mut self,
        reading: Reading,
        (max, wants_origin): (usize, bool),
        take: impl FnMut(Done<'_>) -> ControlFlow<()>,
    ) -> (usize, bool) {
        dispatch!(self, qp => qp.try_poll(reading, (max, wants_origin), take), _ => (0, false))
    }

    /// Stops or resumes reposting a `Buffered` port's receives.
    pub fn pause_receiving(&mut self, is_paused: bool) {
        dispatch!(self, _qp => {}, port => port.pause_receiving(is_paused));
    }

    /// Has a `Buffered` port post receives for `count` packets that arrive while nobody polls.
    pub fn reserve_receives(&mut self, count: usize) {
        dispatch!(self, _qp => {}, port => port.reserve_receives(count));
    }

    /// Notifies `notifier` from now on when another queue pair's poll takes a CQE of this one.
    pub fn watch(&mut self, notifier: &Notifier) {
        dispatch!(self, qp => qp.watch(notifier), _ => {});
    }

    /// Arms the completion queues. `false` means "do not sleep, poll again".
    pub fn arm(&mut self) -> bool {
        dispatch!(self, qp => qp.arm())
    }

    /// Passes what to sleep on after [`arm`](Self::arm) to `each`.
    pub fn wait_handles(&self, each: impl FnMut(WaitHandle<'_>)) {
        dispatch!(self, qp => qp.wait_handles(each), port => port.wait_handles().for_each(each));
    }

    /// Makes the next poll look for peers on this host that have come or gone.
    pub fn check_peers(&mut self) {
        dispatch!(self, _qp => {}, port => port.check_peers());
    }

    /// Backs off between polls that have found nothing for `waited`.
    pub fn pause(&mut self, waited: Duration) {
        let step = (waited / 8).min(Duration::from_millis(1));
        dispatch!(self, _qp => std::thread::sleep(step), port => port.pause(waited));
    }

    /// Returns the device's clock.
    pub fn now(&self) -> Duration {
        dispatch!(self, _qp => efa_os::host::now(), port => port.now())
    }
}
