//! Local reads: the adapter moves a received payload into accelerator memory, by an RDMA read from
//! this endpoint's own host memory. No call to the accelerator's runtime is needed.
//!
//! A payload waits in a packet entry until a slot of a small registered buffer is free. So a burst
//! registers no memory, and cannot fill the send queue.

use std::collections::VecDeque;

use efa_core::internal::MrGuard;
use efa_core::{Access, Buf, Domain, Error, Fault, Window};
use efa_device::internal::Port;
use efa_device::{PostError, Reader, Route, Sge};

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::PeerId;
use crate::pke_pool::{PkeList, PkePool};
use crate::pool::Id;
use crate::proto::emulated_read;
use crate::rx::{Dest, Rxe};
use crate::tx::Txe;
use crate::work_request::{Owner, PostResult, RdmaOp, RdmaRequest};

/// The most bytes of one read, which is the size of a slot.
pub(super) const MAX_LEN: usize = 16 << 10;
const SLOTS: u8 = 64;

/// The entry that a local read fills.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Waiter {
    Rxe(Id<Rxe>),
    Txe(Id<Txe>),
}

/// The local reads of one endpoint.
#[derive(Debug, Default)]
pub(crate) struct LocalReads {
    queue: VecDeque<Queued>,
    /// The payloads of `queue`, in its order.
    payloads: PkeList,
    pub(crate) pkes: PkePool,
    /// Made for the first read.
    source: Option<Source>,
}

#[derive(Clone, Copy, Debug)]
struct Queued {
    peer: PeerId,
    waiter: Waiter,
    to: Sge,
}

/// The memory that the adapter reads, and the route by which it does.
#[derive(Debug)]
struct Source {
    window: Window,
    free_slots: Vec<u8>,
    route: Route,
}

impl LocalReads {
    pub(super) fn push(&mut self, peer: PeerId, waiter: Waiter, to: Sge, payload: Reader<'_>) {
        self.pkes.alloc(&mut self.payloads, 0, payload);
        self.queue.push_back(Queued { peer, waiter, to });
    }

    fn pop(&mut self) {
        self.queue.pop_front();
        if let Some((_, bytes)) = self.pkes.detach(&mut self.payloads) {
            self.pkes.recycle(bytes);
        }
    }

    /// Returns the peer and the length of each read that is not yet posted.
    pub(crate) fn queued(&self) -> impl Iterator<Item = (PeerId, usize)> {
        self.queue.iter().map(|read| (read.peer, read.to.size() as usize))
    }

    /// Frees the memory that no read uses.
    pub(crate) fn shrink(&mut self) {
        self.queue.shrink_to_fit();
        self.pkes.shrink();
    }

    /// Whether a read is queued, and does not have to wait for a slot.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        !self.queue.is_empty() && self.source.as_ref().is_none_or(|it| !it.free_slots.is_empty())
    }
}

impl Source {
    fn new(domain: &Domain, port: &mut Port) -> Result<Self, Error> {
        let buf = Buf::new(domain, MAX_LEN * usize::from(SLOTS))?;
        let window = Window::open(domain, buf, Access::REMOTE_READ)?;
        Ok(Self { window, free_slots: (0..SLOTS).collect(), route: port.loopback_route()? })
    }
}

/// Makes the scheduler run if a read is ready. It posts local reads at the start of any peer's turn.
pub(super) fn schedule(ep: &mut BaseEp) {
    if let Some((peer, _)) = ep.local_reads.queued().next().filter(|_| ep.local_reads.is_ready()) {
        ep.peers.schedule(peer);
    }
}

/// Posts the reads that are ready. Fails only if the send queue is full.
#[cold]
pub(crate) fn post(engine: &mut Engine, port: &mut Port) -> PostResult {
    while let Some(&read) = engine.ep.local_reads.queue.front()
        && engine.ep.local_reads.is_ready()
    {
        match post_one(engine, port, read) {
            Err(PostError::Failed(fault)) => {
                engine.ep.local_reads.pop();
                end(engine, read.waiter, Err(fault));
            }
            posted => posted.map(|()| engine.ep.local_reads.pop())?,
        }
    }
    Ok(())
}

fn post_one(Engine { ep, tx, rx, .. }: &mut Engine, port: &mut Port, read: Queued) -> PostResult {
    // While the read was queued, its region may have closed and another have taken its lkey.
    if let Waiter::Rxe(id) = read.waiter {
        let is_open = match rx.rxes.get(id).map(|rxe| &rxe.dest) {
            Some(Dest::Mr(target)) => {
                MrGuard::new(ep.domain(), target, Access::REMOTE_WRITE).is_ok()
            }
            dest => matches!(dest, Some(Dest::Recv(_))),
        };
        is_open.then_some(()).ok_or(PostError::Failed(Fault::BAD_REMOTE_KEY))?;
    }
    let (LocalReads { payloads, pkes, source, .. }, failed) =
        (&mut ep.local_reads, PostError::Failed(Fault::COPY_FAILED));
    if source.is_none() {
        let new = Source::new(ep.peers.av().domain(), port);
        *source = Some(new.map_err(|why| PostError::Failed(super::refuse(&why)))?);
    }
    let Source { window, free_slots, route } = source.as_mut().ok_or(failed)?;
    let (&slot, payload) = free_slots.last().zip(pkes.front(payloads)).ok_or(failed)?;
    let start = usize::from(slot) * MAX_LEN;
    window.write(start, payload).or(Err(failed))?;
    let from = window.iov().slice(start..start + payload.len()).and_then(|it| it.remote());
    let request = RdmaRequest {
        peer: read.peer,
        route,
        op: RdmaOp::Read(read.to),
        remote: from.ok_or(failed)?,
        owner: Owner::LocalRead(slot, read.waiter),
        wrs: &mut tx.wrs,
    };
    port.net(route).ok_or(failed)?.accept(request)?;
    free_slots.pop();
    Ok(())
}

/// Handles the CQE of a local read.
pub(crate) fn on_completion(
    engine: &mut Engine,
    slot: u8,
    waiter: Waiter,
    result: Result<(), Fault>,
) {
    engine.ep.local_reads.source.iter_mut().for_each(|source| source.free_slots.push(slot));
    schedule(&mut engine.ep);
    end(engine, waiter, result);
}

fn end(Engine { ep, tx, rx, .. }: &mut Engine, waiter: Waiter, result: Result<(), Fault>) {
    let has_failed =
        result.inspect_err(|fault| tracing::info!("a local read failed: {fault}")).is_err();
    match waiter {
        Waiter::Rxe(id) => {
            let Some(rxe) = rx.rxes.get_mut(id) else { return };
            (rxe.local_reads, rxe.copy_failed) =
                (rxe.local_reads - 1, rxe.copy_failed || has_failed);
            rx.try_complete(ep, id);
        }
        Waiter::Txe(id) => {
            let Some(txe) = tx.txes.get_mut(id) else { return };
            (txe.local_reads, txe.copy_failed) =
                (txe.local_reads - 1, txe.copy_failed || has_failed);
            emulated_read::advance(tx, ep, id);
        }
    }
}
