//! Protocol v4 for one endpoint: the parts that hold its state, and the progress loop.
//!
//! The engine reaches the world, and reads the time, only through a [`Port`]. Handling a packet
//! never posts one: it queues work on the peer, which the same [`Engine::progress`] call then posts.
//! So a packet is handled in the device's receive buffer, and nothing re-enters the device.

mod close;
mod completion;
mod inspect;
mod post;
mod receive;
#[cfg(test)]
mod tests;

use std::time::Duration;

use efa_core::{Addr, Av, Fault, Settings};
use efa_device::internal::Port;
use efa_device::{Origin, Reader, Sink};

use crate::base_ep::BaseEp;
use crate::fast_path::FastPaths;
use crate::pool::Id;
use crate::proto::backlog::Backlog;
use crate::proto::{direct_rma, responder};
use crate::recovery::{monitor, teardown};
use crate::reorder_buffer::ReorderBuffer;
use crate::rx::Rx;
use crate::scheduler::Scheduler;
use crate::tx::Tx;

use crate::{EpAttr, Subprotocol, fast_path, scheduler};

/// The protocol state of one endpoint.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) ep: BaseEp,
    pub(crate) tx: Tx,
    pub(crate) rx: Rx,
    pub(crate) reorder: ReorderBuffer,
    pub(crate) scheduler: Scheduler,
    pub(crate) backlog: Backlog,
    pub(crate) fast_paths: FastPaths,
}

impl Engine {
    pub(crate) fn construct(av: &Av, addr: Addr, attr: &EpAttr) -> Self {
        let ep = BaseEp::construct(av, addr, attr);
        let limit = |size: usize| size.clamp(1, Settings::MAX_QUEUE);
        Self {
            tx: Tx::construct(limit(attr.tx_size.unwrap_or(ep.settings.tx_size))),
            rx: Rx::construct(limit(attr.rx_size.unwrap_or(Settings::MAX_QUEUE)), addr.connid),
            reorder: ReorderBuffer::default(),
            scheduler: Scheduler::construct(addr.connid),
            backlog: Backlog::default(),
            fast_paths: FastPaths::new(attr),
            ep,
        }
    }

    /// Handles the device's completions and packets, runs timers, and posts what is ready.
    #[inline(always)]
    pub(crate) fn progress(&mut self, port: &mut Port) {
        self.ep.peers.sync_with_av();
        port.poll(self);
        if self.ep.monitor.is_armed {
            monitor::run(self, port);
        }
        self.transmit(port);
    }

    /// Posts the work that is queued on peers.
    #[inline]
    pub(crate) fn transmit(&mut self, port: &mut Port) {
        if !self.ep.peers.scheduled.is_empty() || self.scheduler.doorbell_is_pending {
            scheduler::run(self, port);
        }
        self.wake_waiters(port);
    }

    /// Rings the doorbell for everything that was posted.
    #[inline(never)]
    pub(crate) fn flush(&mut self, port: &mut Port) {
        self.scheduler.doorbell_is_pending = false;
        port.flush();
        self.wake_waiters(port);
    }

    /// Wakes blocked threads, or re-arms the device for them. Every call that may have polled the
    /// device or produced a completion ends with this.
    #[inline]
    pub(crate) fn wake_waiters(&mut self, port: &mut Port) {
        if self.ep.completions.has_waiters() {
            let deadline = self.next_deadline();
            self.ep.completions.wake_waiters(port, deadline);
        }
    }

    /// The time, on the device's clock, at which there is work even if nothing arrives.
    pub(crate) fn next_deadline(&self) -> Duration {
        let to_post = self.scheduler.deadline.filter(|_| !self.ep.peers.scheduled.is_empty());
        to_post.into_iter().chain(monitor::deadline(self)).min().unwrap_or(Duration::MAX)
    }
}

impl Sink for Engine {
    #[inline(always)]
    fn received(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        fast_path::receive(self, from, packet);
    }

    #[inline(always)]
    fn completed(&mut self, wr_id: u64, result: Result<(), Fault>, unsent: Reader<'_>) {
        let id = Id::from_wire(wr_id as u32);
        match result {
            Ok(()) if fast_path::try_complete(self, id).is_some() => {}
            Ok(()) => self.complete_wr(id, None),
            Err(fault) => self.on_wr_error(id, fault, unsent),
        }
    }

    #[inline(always)]
    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        if self.ep.collects_immediates {
            std::hint::cold_path();
            return self.ep.immediates.push(immediate);
        }
        let Some(peer) = self.ep.peers.connected_sender(&from, None) else {
            return direct_rma::on_write_from_unknown(&mut self.ep, from.rebuilt(), len, immediate);
        };
        let data = Some(immediate.into());
        responder::report_write(&mut self.ep, Subprotocol::RdmaWrite, Some(peer), len, data);
    }

    fn gone(&mut self, peer: &Addr) {
        teardown::on_peer_exit(self, peer, Fault::RESET, true);
    }

    fn closed(&mut self, peer: &Addr) {
        teardown::on_peer_exit(self, peer, Fault::NO_QP, true);
    }

    fn unreachable(&mut self, peer: &Addr, has_closed: bool) {
        let fault = if has_closed { Fault::NO_QP } else { Fault::RESET };
        teardown::on_peer_exit(self, peer, fault, false);
    }

    fn unread(&mut self, peer: &Addr, packet: Reader<'_>) {
        self.ep.peers.find(peer).into_iter().for_each(|id| self.on_unread(id, packet));
    }

    fn overrun(&mut self) {
        teardown::on_cq_overrun(self);
    }
}
