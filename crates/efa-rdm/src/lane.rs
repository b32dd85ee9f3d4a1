//! Posting one packet: a header, and a piece of the caller's buffer.

use efa_core::internal::{Iovs, MrGuard};
use efa_core::{Fault, Iov};
use efa_device::internal::Port;
use efa_device::{Caps, FillResult, Outgoing, PostError, Qp, Route, Writer};

use crate::peer::{Path, PeerId};
use crate::pool::Pool;
use crate::request::{Owner, Request, Work};
use crate::wire::{self, Emit, Sender};

/// What follows the header in a packet.
pub(crate) trait Load: Copy {
    fn size(&self) -> usize;

    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault>;

    /// It, if the device may fetch it by itself.
    #[inline(always)]
    fn lendable(&self) -> Option<Iov> {
        None
    }
}

impl Load for &[u8] {
    #[inline(always)]
    fn size(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault> {
        to.put_all(self);
        Ok(())
    }
}

/// An atomic's operands, and the values that it compares.
impl Load for [&[Iov]; 2] {
    #[inline(always)]
    fn size(&self) -> usize {
        self[0].total() + self[1].total()
    }

    #[inline(always)]
    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault> {
        self[0].copy_out(0, usize::MAX, to)?;
        if self[1].is_empty() { Ok(()) } else { self[1].copy_out(0, usize::MAX, to) }
    }
}

/// Memory that a peer reads, with an offset and a length.
impl Load for (&MrGuard<'_>, usize, usize) {
    fn size(&self) -> usize {
        self.2
    }

    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.0.copy_out(self.1, self.2, to)
    }
}

/// The part of a caller's buffer that goes in one packet.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub(crate) iovs: &'a [Iov],
    pub(crate) offset: usize,
    pub(crate) len: usize,
    /// The device may fetch it by itself, where that is possible.
    pub(crate) may_lend: bool,
}

impl Load for Piece<'_> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn copy_out(self, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.iovs.copy_out(self.offset, self.len, to)
    }

    #[inline(always)]
    fn lendable(&self) -> Option<Iov> {
        match self.iovs {
            _ if !self.may_lend => None,
            [only] => only.part(self.offset, self.len),
            many => many.parts(self.offset, self.len).next().filter(|iov| iov.size() == self.len),
        }
    }
}

/// What takes packets: a port, or one of its queue pairs.
pub(crate) trait Outlet {
    fn put<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError>;
}

impl Outlet for &mut Port {
    #[inline(always)]
    fn put<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.send(route, packet, fill)
    }
}

/// A queue pair of a known type.
pub(crate) struct Direct<'a, Q>(&'a mut Q);

impl<Q: Qp> Outlet for Direct<'_, Q> {
    #[inline(always)]
    fn put<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        // A fast path that is refused leaves the packet to the general one.
        self.0.send(route, packet.will_retry(true), fill)
    }
}

/// The way to a peer, for one packet. Where its fields are constants, so is a header's layout.
pub(crate) struct Lane<'a, O> {
    outlet: O,
    route: &'a Route,
    peer: PeerId,
    sender: Sender,
    packet_size: usize,
    ignores_keys: bool,
    /// A completion follows each packet.
    pub(crate) is_pending: bool,
}

impl<'a> Lane<'a, &'a mut Port> {
    /// Serves any path.
    #[inline(always)]
    pub(crate) fn any(port: &'a mut Port, peer: PeerId, path: &'a Path) -> Self {
        let Path { ref route, sender, ref caps, .. } = *path;
        let (packet_size, is_pending) = (caps.packet_size, !caps.finished_once_posted);
        let ignores_keys = caps.ignores_keys;
        Self { outlet: port, route, peer, sender, packet_size, ignores_keys, is_pending }
    }
}

impl<'a, Q: Qp> Lane<'a, Direct<'a, Q>> {
    /// Serves a path on `qp`, if its packets need not name their sender.
    #[inline(always)]
    pub(crate) fn bare(qp: &'a mut Q, peer: PeerId, path: &'a Path) -> Option<Self> {
        let Caps { packet_size, names_sender, ignores_keys, finished_once_posted, .. } = *qp.caps();
        let (outlet, route, sender) = (Direct(qp), &path.route, Sender::default());
        let is_pending = !finished_once_posted;
        let lane = Self { outlet, route, peer, sender, packet_size, ignores_keys, is_pending };
        names_sender.then_some(lane)
    }

    /// Serves a network path on `qp` once handshakes are exchanged.
    #[inline(always)]
    pub(crate) fn settled(qp: &'a mut Q, peer: PeerId, path: &'a Path) -> Option<Self> {
        let Caps { packet_size, finished_once_posted, .. } = *qp.caps();
        let (route, sender) =
            (&path.route, Sender { raw_addr: None, connid: Some(path.sender.connid?) });
        let (outlet, ignores_keys) = (Direct(qp), false);
        let lane =
            Self { outlet, route, peer, sender, packet_size, ignores_keys, is_pending: true };
        (!finished_once_posted).then_some(lane)
    }
}

impl<O: Outlet> Lane<'_, O> {
    /// How many bytes fit after `header`.
    #[inline(always)]
    pub(crate) fn room(&self, header: &impl Emit) -> usize {
        self.packet_size - wire::size(header, &self.sender)
    }

    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        header: impl Emit + Copy,
        load: impl Load,
        owner: Owner,
        requests: &mut Pool<Request>,
    ) -> Result<(), PostError> {
        let sender = self.sender;
        let lent = if self.is_pending { load.lendable() } else { None };
        let tail =
            lent.and_then(|iov| if self.ignores_keys { iov.keyless_sge() } else { iov.sge() });
        let copied = if tail.is_some() { 0 } else { load.size() };
        let header_len = wire::size(&header, &sender);
        // First, so that its fields need not outlast the calls into the device.
        let request = Request::construct(self.peer, owner, Work::Packet { tail });
        let id = if self.is_pending { Some(requests.alloc(request)) } else { None };
        let token = id.map_or(0, |id| id.to_wire().into());
        let posted = self.outlet.put(
            self.route,
            Outgoing::new(header_len + copied).header_len(header_len).tail(tail).token(token),
            #[inline(always)]
            move |mut packet| {
                header.emit(&sender, &mut packet);
                if tail.is_none() { load.copy_out(&mut packet) } else { Ok(()) }
            },
        );
        if let (Err(_), Some(id)) = (posted, id) {
            requests.take_back(id);
        }
        posted
    }
}
