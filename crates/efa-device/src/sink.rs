//! The callbacks through which a queue pair reports completions.

use crate::{Addr, Fault, Gid, Reader};

/// Receives what [`Qp::poll`](crate::Qp::poll) reports.
pub trait Sink {
    /// Whether [`received_immediate`](Self::received_immediate) is called. Looking for immediate
    /// data costs a test for each packet.
    const TAKES_IMMEDIATES: bool = false;

    /// A packet has arrived. Its memory goes back to the device on return.
    fn received(&mut self, from: Origin<'_>, packet: Reader<'_>);

    /// A packet from [`Qp::send_immediate`](crate::Qp::send_immediate) has arrived.
    fn received_immediate(&mut self, from: Origin<'_>, packet: Reader<'_>, _immediate: u32) {
        self.received(from, packet);
    }

    /// A request has completed. After [`Fault::RNR`] nothing was delivered, and `unsent` is what
    /// `fill` wrote, so that the packet can be posted again. Otherwise `unsent` is empty.
    fn completed(&mut self, token: u64, result: Result<(), Fault>, unsent: Reader<'_>);

    /// A peer's RDMA write of `len` bytes with immediate data has been stored.
    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32);

    /// A peer has closed or died, and all its packets have been reported. Hardware cannot tell:
    /// there it shows as a failed request.
    fn gone(&mut self, peer: &Addr);

    /// A peer has closed its queue pair cleanly, and all its packets have been reported.
    fn closed(&mut self, peer: &Addr) {
        self.gone(peer);
    }

    /// A peer has closed or died, and has sent nothing through this queue pair. So its last packets
    /// may still come through another.
    fn unreachable(&mut self, peer: &Addr, has_closed: bool) {
        if has_closed { self.closed(peer) } else { self.gone(peer) }
    }

    /// A peer has died without reading `packet`, which was [finished once
    /// posted](crate::Caps::finished_once_posted), perhaps after that death.
    fn unread(&mut self, _peer: &Addr, _packet: Reader<'_>) {}

    /// The completion queue was overrun. Outstanding requests now fail with [`Fault::OVERRUN`], as
    /// do later posts, and nothing more arrives.
    fn overrun(&mut self) {
        tracing::error!("{}", Fault::OVERRUN);
    }
}

/// Where a packet came from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The sender's adapter. The oldest adapters report zero for a sender that has no route.
    pub gid: &'a Gid,
    /// The sender's queue pair.
    pub qpn: u16,
    /// The sender's connid, if [`Caps::names_sender`](crate::Caps::names_sender).
    pub connid: Option<u32>,
    /// A cache that saves the sink a peer lookup: 0, or what the sink stored here for an earlier
    /// packet from the same sender. The device may reset it at any time.
    pub peer_hint: &'a mut u32,
}

impl<'a> Origin<'a> {
    /// Returns an origin without a connid, as an adapter reports it.
    #[inline]
    pub fn new(gid: &'a Gid, qpn: u16, peer_hint: &'a mut u32) -> Self {
        Self { gid, qpn, connid: None, peer_hint }
    }

    /// Copies the origin field by field. Passing the copy to a cold function lets the fast path
    /// keep the original in registers.
    #[inline]
    pub fn rebuilt(self) -> Self {
        Self { peer_hint: self.peer_hint, ..self }
    }

    /// Returns an origin with a connid, for a device that [reports it](crate::Caps::names_sender).
    #[inline]
    pub(crate) fn named(addr: &'a Addr, peer_hint: &'a mut u32) -> Self {
        Self { gid: &addr.gid, qpn: addr.qpn, connid: Some(addr.connid), peer_hint }
    }
}
