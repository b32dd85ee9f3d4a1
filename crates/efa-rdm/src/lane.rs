//! Posting one packet: a header, and a piece of the caller's buffer.

use efa_core::{Iov, Iovs};
use efa_device::shm::ShmQp;
use efa_device::{Outgoing, Port, Qp, Refusal, Route, Sge, Writer};

use crate::peer::{Path, PeerId};
use crate::pool::Pool;
use crate::request::{Owner, Request};
use crate::wire::{self, Emit, Sender};

/// The part of a caller's buffer that goes in one packet.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub(crate) iovs: &'a [Iov],
    pub(crate) offset: usize,
    pub(crate) len: usize,
    /// The device may fetch it by itself, where that is possible.
    pub(crate) may_lend: bool,
}

impl Piece<'_> {
    pub(crate) const EMPTY: Self = Self { iovs: &[], offset: 0, len: 0, may_lend: false };

    fn as_sge(&self) -> Option<Sge> {
        self.iovs.parts(self.offset, self.len).next().filter(|iov| iov.size() == self.len)?.sge()
    }
}

/// What takes packets: a port, or one of its queue pairs.
pub(crate) trait Outlet {
    fn put(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>),
    ) -> Result<(), Refusal>;
}

impl Outlet for Port {
    #[inline(always)]
    fn put(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>),
    ) -> Result<(), Refusal> {
        self.send(route, packet, fill)
    }
}

impl Outlet for ShmQp {
    #[inline(always)]
    fn put(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>),
    ) -> Result<(), Refusal> {
        self.send(route, packet, fill)
    }
}

/// The way to a peer, for one packet. Where its fields are constants, so is a header's layout.
pub(crate) struct Lane<'a, O> {
    outlet: &'a mut O,
    route: &'a Route,
    peer: PeerId,
    sender: Sender,
    packet_size: usize,
    /// A completion follows each packet.
    pub(crate) is_pending: bool,
}

impl<'a> Lane<'a, Port> {
    /// Serves any path.
    #[inline(always)]
    pub(crate) fn any(port: &'a mut Port, peer: PeerId, path: &'a Path) -> Self {
        let Path { ref route, sender, ref caps } = *path;
        let (packet_size, is_pending) = (caps.packet_size, !caps.finished_once_posted);
        Self { outlet: port, route, peer, sender, packet_size, is_pending }
    }

    /// Serves a network path once handshakes are exchanged.
    #[inline(always)]
    pub(crate) fn settled(port: &'a mut Port, peer: PeerId, path: &'a Path) -> Option<Self> {
        let sender = Sender { raw_addr: None, connid: Some(path.sender.connid?) };
        let lane = Self { sender, is_pending: true, ..Self::any(port, peer, path) };
        (!path.caps.finished_once_posted).then_some(lane)
    }
}

impl<'a> Lane<'a, ShmQp> {
    /// Serves a path to this host.
    #[inline(always)]
    pub(crate) fn local(port: &'a mut Port, peer: PeerId, path: &'a Path) -> Option<Self> {
        let (route, outlet) = (&path.route, port.local(&path.route)?);
        let caps = *outlet.caps();
        let (packet_size, is_pending) = (caps.packet_size, !caps.finished_once_posted);
        let lane = Self { outlet, route, peer, sender: Sender::default(), packet_size, is_pending };
        (caps.names_sender && !is_pending).then_some(lane)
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
        header: &impl Emit,
        piece: Piece<'_>,
        owner: Owner,
        requests: &mut Pool<Request>,
    ) -> Result<(), Refusal> {
        let sender = self.sender;
        let tail = if self.is_pending && piece.may_lend { piece.as_sge() } else { None };
        let copied = if tail.is_some() { 0 } else { piece.len };
        let header_len = wire::size(header, &sender);
        let token = requests.next_id().to_wire().into();
        self.outlet.put(
            self.route,
            Outgoing { len: header_len + copied, header_len, tail, token },
            #[inline(always)]
            |mut packet| {
                header.emit(&sender, &mut packet);
                piece.iovs.copy_out(piece.offset, copied, &mut packet);
            },
        )?;
        if self.is_pending {
            requests.alloc(Request::construct(self.peer, owner, tail));
        }
        Ok(())
    }
}
