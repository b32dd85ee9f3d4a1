//! The general path of the caller's operations: checks them, and queues them.

use efa_core::internal::{Iovs, on_unwind};
use efa_core::{Error, Flags, Iov, Match, Msg, RmaIov};
use efa_device::internal::Port;

use crate::engine::Engine;
use crate::hmem::Mover;
use crate::limits::{check_iov_count, check_remote};
use crate::matching::{Pattern, Recv};
use crate::peer::{PeerId, State};
use crate::pool::Id;
use crate::proto::{atomic, local_rma, select};
use crate::reassembly::Reassembly;
use crate::recovery::resync;
use crate::tx::{Op, Txe};
use crate::work_request::{CompletionInfo, READ};
use crate::{AtomicIovs, fast_path, scheduler};

impl Engine {
    pub(crate) fn post_send(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        let info = CompletionInfo::of_send(msg, context);
        self.post(port, iovs, Ok(Op::Send(msg.tag)), msg, info)
    }

    /// `kind` is [`READ`] or [`WRITE`](crate::work_request::WRITE).
    #[inline(never)]
    pub(crate) fn post_rma(
        &mut self,
        port: &mut Port,
        kind: Flags,
        iovs: &[Iov],
        remote: &[RmaIov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        let op = check_remote(remote, iovs.total()).map(|remote| match kind {
            READ => Op::Read(remote, Reassembly::new(iovs.total(), 0, 0)),
            _ => Op::Write(remote),
        });
        self.post(port, iovs, op, msg, CompletionInfo::new(kind, msg, context))
    }

    #[inline(never)]
    pub(crate) fn post_atomic(
        &mut self,
        port: &mut Port,
        iovs: &AtomicIovs<'_>,
        msg: &Msg,
        info: CompletionInfo,
    ) -> Result<(), Error> {
        let op = atomic::prepare(iovs, &self.ep);
        self.post(port, iovs.results.unwrap_or_default(), op, msg, info)
    }

    /// Queues an operation and rings the doorbell, unless `FI_MORE` holds that back. A failure ends
    /// a batch, as `fi_msg(3)` asks.
    #[inline]
    fn post(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        op: Result<Op, Error>,
        msg: &Msg,
        info: CompletionInfo,
    ) -> Result<(), Error> {
        let result = op.and_then(|op| self.admit(port, iovs, op, msg, info));
        if result.is_ok() && msg.flags.contains(Flags::MORE) {
            self.scheduler.doorbell_is_pending = true;
        } else {
            self.flush(port);
        }
        result
    }

    #[inline]
    fn admit(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        op: Op,
        msg: &Msg,
        info: CompletionInfo,
    ) -> Result<(), Error> {
        check_iov_count(iovs)?;
        let is_inject = op.is_inject(msg);
        if is_inject && iovs.total() > self.ep.inject_size {
            return Err(Error::TooLong { len: iovs.total(), limit: self.ep.inject_size });
        }
        let id = self.ep.resolve(msg.to)?;
        // The path decides how such memory moves. A failure is met again, and reported, when it is served.
        if iovs.may_be_on_gpu() {
            self.ep.ensure_path(port, id);
        }
        if local_rma::try_copy(self, port, id, iovs, &op, msg, info)? {
            return Ok(());
        }
        let (mut txe, peer) = (Txe::construct(id, iovs, op, msg, info), &self.ep.peers[id]);
        Mover::select(self.ep.hmem, iovs, !txe.op.fetches(), txe.no_adapter())?;
        txe.is_over_limit = !self.tx.has_room();
        // `FI_EAGAIN` would leave the caller retrying for ever if the peer never answers.
        if is_inject && !peer.accepts_operations() {
            txe.copy_payload()?;
        }
        let can_wait = txe.can_wait();
        if !can_wait && peer.has_queued_reqs() {
            return Err(self.ep.again());
        }
        let txe =
            on_unwind(self, |engine| engine.enqueue(port, txe), |engine| engine.tx.void_unposted());
        if !can_wait && self.tx.txes.get(txe).is_some_and(Txe::is_unposted) {
            let peer = &mut self.ep.peers[id];
            peer.req_queue.pop_back_if(|last| *last == txe);
            peer.handshake_queue.pop_if(|last| *last == txe);
            self.tx.txes.discard(txe);
            return Err(self.ep.again());
        }
        Ok(())
    }

    /// Queues a new txe on its peer, and starts it if nothing is ahead of it.
    #[inline]
    pub(crate) fn enqueue(&mut self, port: &mut Port, mut txe: Txe) -> Id<Txe> {
        let (id, must_wait) = (txe.peer, self.ep.peers[txe.peer].has_queued_reqs());
        txe.read_source = select::long_read_source(&self.ep, &txe);
        let txe = self.tx.txes.alloc(txe);
        self.ep.monitor.add_operation();
        self.ep.peers.schedule(id).req_queue.push_back(txe);
        resync::retry(&mut self.ep.peers, id);
        if must_wait {
            self.tx.fail_sends_behind_rnr(&mut self.ep, id);
        } else {
            scheduler::serve_now(self, port, id);
        }
        txe
    }

    #[inline(never)]
    pub(crate) fn post_recv(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        &wanted: &Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        check_iov_count(iovs)?;
        let (pattern, recv) =
            (Pattern::resolve(&mut self.ep, wanted)?, Recv::new(iovs, context, flags));
        if flags.contains(Flags::MULTI_RECV) {
            self.rx.post_multi_recv(&mut self.ep, wanted.tag, pattern, recv)?;
            self.transmit(port);
        } else if let Some(rxe) = self.rx.recvs.matcher(wanted.tag).take_unexpected(pattern) {
            if fast_path::try_recv_unexpected(self, rxe, recv).is_none() {
                self.rx.bind_recv(&mut self.ep, rxe, recv.with(iovs.into()));
            }
            self.transmit(port);
            return Ok(());
        } else if self.rx.recvs.has_room() {
            self.rx.recvs.post(wanted.tag, pattern, recv);
        } else {
            return Err(self.ep.again());
        }
        if let Some(source) =
            pattern.source.map(PeerId).filter(|&id| !self.ep.peers[id].state.is_open())
        {
            self.check_source(port, source);
        }
        Ok(())
    }

    /// Handles a directed receive whose source has failed or is unresponsive.
    #[cold]
    fn check_source(&mut self, port: &mut Port, id: PeerId) {
        match &self.ep.peers[id].state {
            State::Gone { error, is_drained: true } | State::Banned { error, .. } => {
                self.rx.recvs.fail_directed(id, error, &mut self.ep.completions);
            }
            _ => resync::retry(&mut self.ep.peers, id),
        }
        self.transmit(port);
    }
}
