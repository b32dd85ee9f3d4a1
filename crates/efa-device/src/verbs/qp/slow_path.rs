//! The rare side of completion handling: error CQEs, uncached senders, deferred CQEs and overruns.

use std::io;

use efa_ibv::CqPoll;

use super::{QpState, VerbsQp};
use crate::verbs::ah_table::Reclaim;
use crate::verbs::cqe::{Cqe, SenderField};
use crate::{Fault, Qp, Reader, Sink};

impl VerbsQp {
    /// Fails each work request of a batch that rdma-core has dropped.
    #[cold]
    #[inline(never)]
    pub(super) fn fail_batch(&mut self, error: io::Error) {
        let fail = |slot| Cqe::Send { slot, result: Err(Fault::QP_INTERNAL) };
        self.deferred.extend(self.state.tx.batch_end().map(fail));
        // Logged last: if a subscriber panics, the batch has ended here as it has in rdma-core.
        tracing::warn!("the adapter refused a batch of requests: {error}");
    }

    /// No CQE comes after an overrun, so this resets the queue pair and fails its work requests.
    #[cold]
    #[inline(never)]
    pub(super) fn handle_overrun(&mut self, sink: &mut impl Sink) {
        (self.is_broken, self.state.rx.is_paused) = (true, true);
        let reset = self.qp.reset();
        sink.overrun();
        if let Err(error) = reset {
            return tracing::error!("the adapter keeps its requests until it is closed: {error}");
        }
        for slot in self.state.tx.abandon() {
            self.state.routes.count_completion(slot.route);
            sink.completed(slot.token, Err(Fault::OVERRUN), Reader::default());
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn report_deferred(&mut self, sink: &mut impl Sink) {
        for cqe in self.deferred.drain(..self.deferred.len().min(self.poll_batch)) {
            self.state.complete(cqe, sink);
        }
        self.after_poll();
    }

    /// Reads up to `count` CQEs, and keeps them for later polls.
    pub(super) fn defer(&mut self, count: u32) {
        for _ in 0..count {
            let Some(poll) = CqPoll::construct(&mut self.cq) else { return };
            let mut cqe = Cqe::read(&poll, self.sender_field, &self.state.rx, true);
            if let Cqe::Recv { from, .. } | Cqe::RecvRdmaWithImm { from, .. } = &mut cqe {
                *from = self.state.senders.by_gid(*from);
            }
            self.deferred.push_back(cqe);
        }
    }

    /// Rings the doorbell, and drains the completion queue into the deferred CQEs.
    pub(super) fn defer_all(&mut self) {
        self.flush();
        self.defer(2 * self.cq_depth);
    }

    /// Destroys the address handles that no route uses.
    #[cold]
    #[inline(never)]
    pub(super) fn reclaim_ahs(&mut self, when: Reclaim) {
        self.state.routes.has_unused_ah = false;
        self.state.routes.table.clone().reclaim(when, || self.defer_all());
    }
}

impl QpState {
    /// Completes the current CQE. Taking the poll by value lets the fast path keep it in registers.
    #[cold]
    #[inline(never)]
    pub(super) fn complete_slowly<'a, S: Sink>(
        &mut self,
        poll: CqPoll<'a>,
        field: SenderField,
        sink: &mut S,
    ) -> CqPoll<'a> {
        self.complete(Cqe::read(&poll, field, &self.rx, S::TAKES_IMMEDIATES), sink);
        poll
    }

    /// Frees the slot or the buffer of `cqe`, and reports it. This calls nothing in rdma-core.
    fn complete(&mut self, cqe: Cqe, sink: &mut impl Sink) {
        match cqe {
            Cqe::Send { slot, result } => self.complete_send(slot, result, sink),
            Cqe::Recv { buffer, len, immediate, from, qpn } => {
                let Some(packet) = self.rx.take(buffer, len) else { return };
                let from = self.senders.origin(from, qpn);
                match immediate {
                    None => sink.received(from, packet),
                    Some(immediate) => sink.received_immediate(from, packet, immediate),
                }
            }
            Cqe::RecvRdmaWithImm { buffer, len, immediate, from, qpn } => {
                buffer.and_then(|buffer| self.rx.take(buffer, 0));
                sink.written(self.senders.origin(from, qpn), len as usize, immediate);
            }
            Cqe::RecvError { buffer, fault } => {
                tracing::warn!("a receive failed: {fault}");
                // A queue pair that flushes its receives would flush a reposted one for ever.
                buffer.filter(|_| fault != Fault::FLUSHED).and_then(|it| self.rx.take(it, 0));
            }
        }
    }
}
