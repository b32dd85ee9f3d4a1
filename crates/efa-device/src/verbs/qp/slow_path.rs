//! The rare side of completion handling: error CQEs, uncached senders, deferred CQEs and overruns.

use efa_ibv::Refused;

use super::{QpState, VerbsQp};
use crate::verbs::ah_table::Reclaim;
use crate::verbs::cqe::Cqe;
use crate::{Fault, Qp, Reader, Sink};

impl VerbsQp {
    /// Fails each work request of a batch that libibverbs has dropped.
    #[cold]
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box is freed here, out of line")]
    pub(super) fn fail_batch(&mut self, batch: Box<Refused>) {
        let fail = |&slot| Cqe::Send { slot, result: Err(Fault::QP_INTERNAL) };
        self.deferred.extend(batch.ids.iter().map(fail));
        tracing::warn!("the adapter refused a batch of requests: {}", batch.error);
    }

    /// An overrun has lost CQEs, so this resets the queue pair and fails its work requests.
    #[cold]
    #[inline(never)]
    pub(super) fn handle_overrun(&mut self, sink: &mut impl Sink) {
        (self.is_broken, self.state.rx.is_paused) = (true, true);
        let reset = self.state.qp.reset();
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

    /// Rings the doorbell, and drains the completion queue into the deferred CQEs.
    pub(super) fn defer_all(&mut self) {
        self.flush();
        for _ in 0..2 * self.cq_depth {
            let Some(cqe) = self.cq.start_poll() else { return };
            let mut cqe = Cqe::read(cqe, self.state.sender_field, &self.state.rx);
            self.cq.end_poll();
            if let Cqe::Recv { from, .. } | Cqe::RecvRdmaWithImm { from, .. } = &mut cqe {
                *from = self.state.senders.by_gid(*from);
            }
            self.deferred.push_back(cqe);
        }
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
    #[cold]
    #[inline(never)]
    pub(super) fn complete_slowly(&mut self, cqe: efa_ibv::Cqe<'_>, sink: &mut impl Sink) {
        self.complete(Cqe::read(cqe, self.sender_field, &self.rx), sink);
    }

    /// Frees the slot or the buffer of `cqe`, and reports it.
    fn complete<S: Sink>(&mut self, cqe: Cqe, sink: &mut S) {
        match cqe {
            Cqe::Send { slot, result } => self.complete_send(slot, result, sink),
            Cqe::Recv { buffer, len, immediate, from, qpn } => {
                let Some(packet) = self.rx.take(&mut self.qp, buffer, len) else { return };
                let from = self.senders.origin(from, qpn);
                match immediate.filter(|_| S::TAKES_IMMEDIATES) {
                    None => sink.received(from, packet),
                    Some(immediate) => sink.received_immediate(from, packet, immediate),
                }
            }
            Cqe::RecvRdmaWithImm { buffer, len, immediate, from, qpn } => {
                buffer.and_then(|buffer| self.rx.take(&mut self.qp, buffer, 0));
                sink.written(self.senders.origin(from, qpn), len as usize, immediate);
            }
            Cqe::RecvError { buffer, fault } => {
                tracing::warn!("a receive failed: {fault}");
                // A queue pair that flushes its receives would flush a reposted one for ever.
                buffer
                    .filter(|_| fault != Fault::FLUSHED)
                    .and_then(|it| self.rx.take(&mut self.qp, it, 0));
            }
        }
    }
}
