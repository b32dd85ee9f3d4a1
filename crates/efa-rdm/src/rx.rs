//! The receive side of an endpoint: its rxes, from a transfer's first packet to its completion.

mod rxe;

use efa_core::{Error, Iov, Match};
use efa_device::Reader;
use rustc_hash::FxHashMap;

pub(crate) use self::rxe::{Dest, Rxe};
use crate::base_ep::BaseEp;
use crate::hmem;
use crate::limits::check_iov_count;
use crate::matching::{Claim, Envelope, Pattern, Recv, RecvQueue};
use crate::peer::{PeerId, PeerTable};
use crate::pke_pool::PkePool;
use crate::pool::{Id, POOL_LIMIT, Pool};
use crate::proto::local_copy::Choosers;
use crate::proto::{PacketError, PacketResult, emulated_write, long_read, message};

/// The messages and writes that an endpoint is receiving, and its posted receives.
#[derive(Debug)]
pub(crate) struct Rx {
    pub(crate) rxes: Pool<Rxe>,
    /// By sender and `msg_id`: the unfinished messages that may have more than one REQ packet.
    pub(crate) rxe_map: FxHashMap<(PeerId, u32), Id<Rxe>>,
    /// The payloads of unexpected messages.
    pub(crate) pkes: PkePool,
    pub(crate) recvs: RecvQueue,
    pub(crate) choosers: Choosers,
    /// Makes the tokens of claims.
    rng: fastrand::Rng,
}

impl Rx {
    /// `size` is how many receives may be posted.
    pub(crate) fn construct(size: usize, seed: u32) -> Self {
        let (recvs, rng) = (RecvQueue::construct(size), fastrand::Rng::with_seed(seed.into()));
        let (rxe_map, pkes, choosers) = Default::default();
        Self { rxes: Pool::with_odd_generations(), rxe_map, pkes, recvs, choosers, rng }
    }

    pub(crate) fn check_room(&self) -> PacketResult {
        let full =
            PacketError::Fatal("4,194,304 messages are waiting for receives, which is the limit");
        if self.rxes.len() == POOL_LIMIT { Err(full) } else { Ok(()) }
    }

    /// Copies a segment to its destination, or buffers it until the message is matched.
    pub(crate) fn store_segment(
        &mut self,
        ep: &mut BaseEp,
        id: Id<Rxe>,
        offset: u64,
        payload: Reader<'_>,
    ) -> PacketResult {
        let rxe = self.rxes.get_mut(id).ok_or(PacketError::Stale("its message has failed"))?;
        let Some(offset) = rxe.reassembly.accept(offset, payload.len()) else {
            // The transfer must fail even if all its bytes were counted before.
            rxe.reassembly.len = rxe.reassembly.len.max(rxe.reassembly.received + 1);
            return Err(PacketError::Fatal("the peer sent bytes outside its message or its grant"));
        };
        match rxe.dest {
            Dest::Unexpected if !payload.is_empty() => {
                self.pkes.alloc(&mut rxe.buffered, offset, payload)
            }
            _ => rxe.store(ep, id, offset, payload),
        }
        self.try_complete(ep, id);
        Ok(())
    }

    /// Gives an unexpected message the receive that has matched it.
    pub(crate) fn bind_recv(&mut self, ep: &mut BaseEp, id: Id<Rxe>, recv: Recv) {
        let Some(rxe) = self.rxes.get_mut(id) else { return };
        rxe.dest = Dest::Recv(recv);
        let buffered = std::mem::take(&mut rxe.buffered);
        self.pkes.release(buffered, |offset, bytes| rxe.store(ep, id, offset, bytes));
        self.try_complete(ep, id);
    }

    /// Completes a transfer that is all here or has failed, or else asks its sender for more.
    pub(crate) fn try_complete(&mut self, ep: &mut BaseEp, id: Id<Rxe>) {
        if self.rxes.get(id).is_some_and(|rxe| rxe.rdma_read.is_some())
            && !long_read::advance(self, ep, id)
        {
            return;
        }
        // A CTS waits too, which bounds the payloads that are queued for local reads.
        let Some(rxe) = self.rxes.get_mut(id).filter(|rxe| rxe.local_reads == 0) else { return };
        if rxe.stager.is_some() && !rxe.awaits_peer() {
            let result = hmem::finish(&mut rxe.stager);
            rxe.record(result);
        }
        match rxe.dest {
            Dest::Recv(_) => message::try_complete(self, ep, id),
            Dest::Mr(_) | Dest::ClosedMr => emulated_write::try_complete(self, ep, id),
            Dest::Unexpected => {}
        }
    }

    /// Fails a transfer, unless all of it has arrived.
    pub(crate) fn fail(&mut self, ep: &mut BaseEp, id: Id<Rxe>, error: &Error) {
        if let Some(rxe) = self.rxes.get_mut(id).filter(|rxe| rxe.needs_peer()) {
            rxe.error.get_or_insert_with(|| error.clone());
            self.try_complete(ep, id);
        }
    }

    /// Fails a peer's unfinished messages and writes.
    pub(crate) fn fail_peer(&mut self, ep: &mut BaseEp, peer: PeerId, error: &Error) {
        let unfinished = self.rxes.iter().filter(|(_, rxe)| rxe.peer == peer && rxe.awaits_peer());
        let unfinished: Vec<_> = unfinished.map(|(id, _)| id).collect();
        unfinished.into_iter().for_each(|id| self.fail(ep, id, error));
    }

    /// Drops the unexpected messages that `select` picks, as if they had never been sent. Claimed
    /// messages stay.
    pub(crate) fn drop_unexpected(
        &mut self,
        peers: &PeerTable,
        select: impl Fn(Id<Rxe>, &Rxe) -> bool,
    ) {
        for id in
            self.recvs.take_unexpected_if(|id| self.rxes.get(id).is_some_and(|rxe| select(id, rxe)))
        {
            let buffered = self.take_message(peers, id).map(|rxe| rxe.buffered);
            self.pkes.release(buffered.unwrap_or_default(), |_, _| {});
        }
    }

    /// Takes a message's rxe out of the pool.
    #[inline]
    pub(crate) fn take_message(&mut self, peers: &PeerTable, id: Id<Rxe>) -> Option<Rxe> {
        let rxe = self.rxes.release(id)?;
        // More packets of a message that failed here may come, and must not pass for a new message.
        if rxe.error.is_none() || !peers[rxe.peer].epochs.has_lost_theirs {
            self.unmap(id, (rxe.peer, rxe.msg_id));
        }
        Some(rxe)
    }

    /// Removes an rxe from `rxe_map`. After its sender restarts its ids, another may have the key.
    #[inline]
    pub(crate) fn unmap(&mut self, id: Id<Rxe>, key: (PeerId, u32)) {
        if !self.rxe_map.is_empty() && self.rxe_map.get(&key) == Some(&id) {
            self.rxe_map.remove(&key);
        }
    }

    pub(crate) fn unmap_peer(&mut self, id: PeerId) {
        self.rxe_map.retain(|(peer, _), _| *peer != id);
        self.choosers.forget(id);
    }

    /// Posts an `FI_MULTI_RECV` buffer, which first takes the unexpected messages that match.
    #[inline(never)]
    pub(crate) fn post_multi_recv(
        &mut self,
        ep: &mut BaseEp,
        tag: Option<u64>,
        pattern: Pattern,
        recv: Recv<&[Iov]>,
    ) -> Result<(), Error> {
        let (None, &[iov]) = (tag, recv.iovs) else {
            return Err(Error::invalid("a multi-receive is untagged, and has one range"));
        };
        if !self.recvs.has_room() {
            return Err(ep.again());
        }
        let recv = self.recvs.add_multi_recv(iov, recv);
        while let Some(id) = self.recvs.matcher(None).take_unexpected(pattern) {
            let len = self.rxes.get(id).map_or(0, |rxe| rxe.reassembly.len);
            let (part, is_full) = self.recvs.consume_multi_recv(&recv, len);
            self.bind_recv(ep, id, part);
            if is_full {
                return Ok(());
            }
        }
        self.recvs.matcher(None).add_posted(pattern, recv);
        Ok(())
    }

    /// `FI_PEEK`: describes the oldest unexpected message that matches.
    pub(crate) fn peek(
        &mut self,
        ep: &mut BaseEp,
        wanted: Match,
    ) -> Result<Option<Envelope>, Error> {
        let id = self.recvs.matcher(wanted.tag).peek_unexpected(Pattern::resolve(ep, wanted)?);
        Ok(id.and_then(|id| self.rxes.get(id)).map(|rxe| rxe.envelope(ep.peers.fi_addr(rxe.peer))))
    }

    /// `FI_PEEK | FI_CLAIM`: reserves the oldest unexpected message that matches.
    pub(crate) fn claim(&mut self, ep: &mut BaseEp, wanted: Match) -> Result<Option<Claim>, Error> {
        let id = self.recvs.matcher(wanted.tag).take_unexpected(Pattern::resolve(ep, wanted)?);
        Ok(id.and_then(|id| {
            let rxe = self.rxes.get_mut(id)?;
            let token = *rxe.claim_token.insert(self.rng.u64(..));
            Some(Claim { envelope: rxe.envelope(ep.peers.fi_addr(rxe.peer)), rxe: id, token })
        }))
    }

    pub(crate) fn recv_claimed(
        &mut self,
        ep: &mut BaseEp,
        claim: &Claim,
        recv: Recv,
    ) -> Result<(), Error> {
        check_iov_count(&recv.iovs)?;
        let rxe = self.rxes.get_mut(claim.rxe);
        rxe.and_then(|rxe| rxe.claim_token.take_if(|token| *token == claim.token))
            .ok_or_else(|| Error::invalid("the claim is used up, or is another endpoint's"))?;
        self.bind_recv(ep, claim.rxe, recv);
        Ok(())
    }

    /// `FI_DISCARD` for every unexpected message that matches. Their senders see them as received.
    pub(crate) fn discard(&mut self, ep: &mut BaseEp, tag: Option<u64>, pattern: Pattern) -> usize {
        let mut count = 0;
        while let Some(rxe) = self.recvs.matcher(tag).take_unexpected(pattern) {
            self.bind_recv(ep, rxe, Recv::DISCARD);
            count += 1;
        }
        count
    }

    /// Frees the memory that no message uses.
    pub(crate) fn shrink(&mut self) {
        self.rxes.shrink();
        self.rxe_map.shrink_to_fit();
        self.pkes.shrink();
        self.recvs.shrink();
    }
}
