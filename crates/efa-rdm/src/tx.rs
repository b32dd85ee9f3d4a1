//! The transmit side of an endpoint: its txes and its posted work requests.

mod segmenter;
mod txe;

use std::collections::VecDeque;

use efa_core::{Error, Fault, Flags};

pub(crate) use self::segmenter::Segmenter;
pub(crate) use self::txe::{AtomicBytes, Op, Stage, Txe};
use crate::base_ep::BaseEp;
use crate::peer::{Initiator, PeerId};
use crate::pke_pool::PkePool;
use crate::pool::{Id, Pool};
use crate::proto::peer_error::PendingPeerError;
use crate::proto::{PacketError, PacketResult, peer_error};
use crate::work_request::{Owner, WorkRequest};

/// The operations that an endpoint is sending, and the work requests that its device holds.
#[derive(Debug)]
pub(crate) struct Tx {
    pub(crate) txes: Pool<Txe>,
    /// How many of `txes` are responses to peers' reads. They do not count against `size`.
    pub(crate) responses: usize,
    /// How many txes the caller's operations may hold: `tx_attr->size`.
    size: usize,
    pub(crate) wrs: Pool<WorkRequest>,
    /// Copies of the packets that met RNR and wait to be posted again.
    pub(crate) rnr_pkes: PkePool,
    /// The first error of each batch that has one, by the id of its record.
    pub(crate) batch_errors: std::collections::BTreeMap<u32, Error>,
}

impl Tx {
    pub(crate) fn construct(size: usize) -> Self {
        let (txes, wrs, rnr_pkes, batch_errors) = Default::default();
        Self { txes, responses: 0, size, wrs, rnr_pkes, batch_errors }
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.txes.len() - self.responses < self.size
    }

    /// Returns the txe that a packet from `peer` names.
    pub(crate) fn find(&mut self, peer: PeerId, id: u32) -> PacketResult<&mut Txe> {
        let txe = self.txes.get_mut(Id::from_wire(id));
        txe.filter(|txe| txe.peer == peer && txe.error.is_none())
            .ok_or(PacketError::Stale("it names no operation"))
    }

    /// Returns the txe that a response from `peer` names, if that txe waits only for a response.
    pub(crate) fn find_awaiting(&mut self, peer: PeerId, id: u32) -> PacketResult<&mut Txe> {
        Some(self.find(peer, id)?)
            .filter(|txe| txe.stage == Stage::Sent && txe.awaits_response && !txe.awaits_eor)
            .ok_or(PacketError::Stale("it answers an operation that awaits no answer"))
    }

    /// Completes an operation if it waits for neither the device nor its peer.
    #[inline]
    pub(crate) fn try_complete(&mut self, ep: &mut BaseEp, id: Id<Txe>) {
        let is_done = |txe: &&mut Txe| {
            txe.posted_wrs + txe.local_reads == 0 && (!txe.needs_peer() || txe.error.is_some())
        };
        let Some(txe) = self.txes.get_mut(id).filter(is_done) else { return };
        let (peer, info, is_response) = (txe.peer, txe.info, txe.is_response());
        let (pending, error) = (PendingPeerError::of_aborted(txe), txe.error.take());
        self.txes.discard(id);
        if error.is_some() {
            ep.peers[peer].dequeue(id);
        }
        pending.into_iter().for_each(|pending| peer_error::send(ep, peer, pending));
        if is_response {
            self.responses -= 1;
            ep.completions.count(Flags::REMOTE_READ, error.is_none());
        } else {
            info.complete(error, &mut ep.completions);
        }
    }

    /// Fails an operation without telling its peer. It completes once the device is done with it.
    pub(crate) fn fail(&mut self, ep: &mut BaseEp, id: Id<Txe>, error: &Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            txe.error.get_or_insert_with(|| error.clone());
            self.try_complete(ep, id);
        }
    }

    /// Fails an operation, and sends its peer a PEER_ERROR once the device is done with it.
    pub(crate) fn abort(&mut self, ep: &mut BaseEp, id: Id<Txe>, error: Error) {
        if let Some(txe) = self.txes.get_mut(id) {
            // An operation that a resync has voided may still leave the C provider waiting.
            txe.is_aborted |= txe.error.is_none() || !ep.peers[txe.peer].state.is_open();
        }
        self.fail(ep, id, &error);
    }

    /// Fails an operation whose next packet cannot be filled. Before its first packet it has no
    /// `msg_id`, and the peer has nothing to hear.
    pub(crate) fn stop(&mut self, ep: &mut BaseEp, id: Id<Txe>, error: Error, is_first: bool) {
        if is_first { self.fail(ep, id, &error) } else { self.abort(ep, id, error) }
    }

    /// Fails the txes of a peer that `select` picks and that need more from it. A txe that only
    /// waits for CQEs takes its result from those.
    pub(crate) fn fail_peer(
        &mut self,
        ep: &mut BaseEp,
        id: PeerId,
        select: impl Fn(&Txe) -> bool,
        error: &Error,
    ) {
        let is_lost = |txe: &Txe| txe.peer == id && txe.needs_peer() && select(txe);
        let peer = &mut ep.peers[id];
        // Queued operations fail in the order in which they were posted.
        let mut queued = Vec::new();
        let mut stays = |&txe: &Id<Txe>| {
            let is_lost = self.txes.get(txe).is_some_and(is_lost);
            queued.extend(is_lost.then_some(txe));
            !is_lost
        };
        peer.data_queue.retain(&mut stays);
        peer.handshake_queue.retain(&mut stays);
        peer.req_queue.retain(&mut stays);
        let started = self.txes.iter().filter(|(_, txe)| is_lost(txe) && !txe.is_unposted());
        let started: Vec<_> = started.map(|(id, _)| id).collect();
        started.into_iter().chain(queued).for_each(|txe| self.fail(ep, txe, error));
    }

    /// If the caller wants RNR reported, fails the sends that are queued behind a long back-off.
    /// Control packets are retried for ever, so those sends would otherwise wait without limit.
    pub(crate) fn fail_sends_behind_rnr(&mut self, ep: &mut BaseEp, id: PeerId) {
        let peer = &mut ep.peers[id];
        if !ep.reports_rnr || peer.path.is_none() || !peer.backoff.is_long(&ep.settings) {
            return;
        }
        let is_new_send = |txe: &Txe| matches!(txe.op, Op::Send(_)) && txe.is_unposted();
        let queue = std::mem::take(&mut peer.req_queue).into_iter();
        let failed: VecDeque<_>;
        (failed, peer.req_queue) =
            queue.partition(|&txe| self.txes.get(txe).is_some_and(is_new_send));
        for txe in failed {
            let error = ep.error(id, Fault::RNR, None);
            self.fail(ep, txe, &error);
        }
    }

    /// After a panic in a post: fails the txes that were to be posted by that call or not at all.
    #[cold]
    pub(crate) fn void_unposted(&mut self) {
        for txe in self.txes.values_mut().filter(|txe| !txe.can_wait() && txe.is_unposted()) {
            txe.error =
                Some(Error::invalid("a panic has interrupted the call that posted this operation"));
        }
    }

    /// Returns which end began the operation that a work request with this owner belongs to.
    pub(crate) fn initiator_of(&self, owner: Owner) -> Option<Initiator> {
        match owner {
            Owner::Txe(txe) if self.txes.get(txe)?.is_response() => Some(Initiator::Remote),
            Owner::Operation(..)
            | Owner::Batch(_)
            | Owner::Txe(_)
            | Owner::Abort
            | Owner::Query => Some(Initiator::Local),
            Owner::Rxe(_) | Owner::LongRead(_) | Owner::Response => Some(Initiator::Remote),
            Owner::Probe | Owner::Handshake | Owner::Resync | Owner::LocalRead(..) => None,
        }
    }
}
