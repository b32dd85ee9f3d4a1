//! Reading a direct queue pair's CQEs, and waiting for them.

use std::ops::ControlFlow;

use efa_ibv::{Cqe, Opcode};
use efa_os::wait::Notifier;

use super::slots::Slot;
use super::{DirectQp, QpState, RX, TX};
use crate::internal::{Arrival, DirectSink, Done, Reading, Report};
use crate::verbs::direct_cq::{DecodedCqe, DirectCq};
use crate::{Fault, Reader, WaitHandle};

/// What the fast path did with a CQE.
enum Step {
    Taken(ControlFlow<()>),
    Unsignaled,
}

impl DirectQp {
    /// Returns the indexes of the distinct completion queues.
    fn sides(&self) -> std::ops::Range<usize> {
        TX..if self.has_one_cq { RX } else { RX + 1 }
    }

    #[inline(always)]
    pub(crate) fn try_poll(
        &mut self,
        reading: Reading,
        (max, wants_origin): (usize, bool),
        mut take: impl FnMut(Done<'_>) -> ControlFlow<()>,
    ) -> (usize, bool) {
        self.flush();
        let is_exact =
            if self.has_one_cq { reading.tx && reading.rx } else { reading.tx != reading.rx };
        if !is_exact || !self.ready.is_empty() || self.state.routes.retired > 0 {
            return (0, false);
        }
        let side = if reading.tx { TX } else { RX };
        let (mut shared, key) = (self.cqs[side].lock(), self.mailboxes[side]);
        if !shared.mailboxes[key].cqes.is_empty() {
            return (0, false);
        }
        // A read that finds nothing has time for the other queue.
        if shared.cq.is_empty() {
            return (0, self.has_one_cq && !shared.cq.is_overrun());
        }
        let (mut left, own, shared) = (max, self.addr.qpn, &mut *shared);
        let is_complete = loop {
            let Some(cqe) = shared.cq.next_poll() else { break true };
            let step = if cqe.qpn() == own {
                self.state.try_complete(cqe, wants_origin, &mut take)
            } else {
                None
            };
            match step {
                Some(Step::Taken(flow)) => {
                    left -= 1;
                    if left == 0 || flow.is_break() {
                        break true;
                    }
                }
                Some(Step::Unsignaled) => {}
                None => {
                    std::hint::cold_path();
                    let (qpn, cqe) = (cqe.qpn(), DecodedCqe::new(cqe, shared.has_sgid));
                    shared.deliver(qpn, cqe, Some(key));
                    break false;
                }
            }
        };
        shared.cq.end_poll();
        (max - left, is_complete)
    }

    pub(crate) fn poll(&mut self, reading: Reading, sink: &mut impl DirectSink) {
        self.flush();
        let mut is_overrun = false;
        for side in self.sides() {
            let (mut shared, key) = (self.cqs[side].lock(), self.mailboxes[side]);
            let is_read =
                (reading.tx && side == TX) || (reading.rx && (side == RX || self.has_one_cq));
            if is_read || !shared.is_exported {
                shared.fetch(self.poll_batch, Some(key));
            }
            self.ready.append(&mut shared.mailboxes[key].cqes);
            is_overrun |= shared.cq.is_overrun();
        }
        let mut is_asked = false;
        while let Some(cqe) = self.ready.pop_front() {
            is_asked |= matches!(cqe, DecodedCqe::Reclaim);
            self.state.complete(cqe, sink);
        }
        if is_asked {
            self.unreserve_sends();
        }
        if is_overrun && !self.is_broken {
            self.handle_overrun(sink);
        }
    }

    /// No CQE comes after an overrun, so this resets the queue pair and fails its requests.
    #[cold]
    #[inline(never)]
    fn handle_overrun(&mut self, sink: &mut impl DirectSink) {
        self.is_broken = true;
        let (tx, rx) = DirectCq::lock_both(&self.cqs[TX], &self.cqs[RX]);
        let mut cqs = Vec::from_iter([tx].into_iter().chain(rx));
        // A reset makes libefa forget the requests whose CQEs may still be in the other queue.
        cqs.iter_mut().filter(|cq| !cq.is_exported).for_each(|cq| cq.fetch_all());
        let reset = self.qp.reset();
        drop(cqs);
        sink.overrun();
        let (fault, state) = (Fault::OVERRUN, &mut self.state);
        match reset {
            Ok(()) => {
                let sends = state.tx.ids().map(|id| DecodedCqe::Send { id, result: Err(fault) });
                let receives =
                    state.rx.ids().map(|id| DecodedCqe::RecvError { id: Some(id), fault });
                let failed = Vec::from_iter(sends.chain(receives));
                failed.into_iter().for_each(|cqe| state.complete(cqe, sink));
            }
            Err(error) => {
                tracing::error!("the adapter keeps its requests until it is closed: {error}")
            }
        }
        state.tx.stop();
        state.rx.stop();
    }

    pub(crate) fn watch(&mut self, notifier: &Notifier) {
        for side in self.sides() {
            let mut shared = self.cqs[side].lock();
            let notifiers = &mut shared.mailboxes[self.mailboxes[side]].notifiers;
            if !notifiers.contains(notifier) {
                notifiers.push(notifier.clone());
            }
        }
    }

    pub(crate) fn arm(&mut self) -> bool {
        self.flush();
        self.ready.is_empty()
            && self.sides().all(|side| {
                let (cq, key) = (&self.cqs[side], self.mailboxes[side]);
                let mut shared = cq.lock();
                if shared.is_exported {
                    // Arming takes CQEs. Nobody can be waiting for a queue with no channel.
                    return cq.fd().is_none();
                }
                // A CQE from before the queue was armed may cause no event.
                shared.cq.arm() && {
                    shared.fetch_all();
                    shared.mailboxes[key].cqes.iter().all(|cqe| matches!(cqe, DecodedCqe::Reclaim))
                        && (self.is_broken || !shared.cq.is_overrun())
                }
            })
    }

    pub(crate) fn wait_handles(&self, each: impl FnMut(WaitHandle<'_>)) {
        self.cqs[self.sides()].iter().filter_map(|cq| cq.fd()).for_each(each);
    }
}

impl QpState {
    /// The fast path: the success of a [`Request`](crate::internal::Request), or an unsolicited
    /// write, whose sender is cached. With `None`, nothing has changed. The caller has locked the
    /// completion queue.
    #[inline(always)]
    fn try_complete(
        &mut self,
        cqe: Cqe<'_>,
        wants_origin: bool,
        take: &mut impl FnMut(Done<'_>) -> ControlFlow<()>,
    ) -> Option<Step> {
        let opcode = cqe.opcode()?;
        if opcode == Opcode::Send {
            let request = self.tx.remove_request(cqe.id())?;
            return Some(match request.report {
                Report::Signaled => Step::Taken(take(Done::Sent(request))),
                Report::Unsignaled => Step::Unsignaled,
            });
        }
        let from =
            if wants_origin { Some(self.senders.cached(cqe.ahn(), cqe.src_qp())?) } else { None };
        let mut take_receive =
            || self.rx.remove_request(cqe.id()).inspect(|_| self.unused.add_one_locked());
        if opcode == Opcode::RecvRdmaWithImm {
            let receive = if cqe.is_unsolicited() { None } else { Some(take_receive()?) };
            let arrival =
                Arrival { len: cqe.byte_len() as usize, immediate: Some(cqe.imm_data()), from };
            return Some(Step::Taken(take(Done::Written(receive, arrival))));
        }
        let receive = take_receive()?;
        let arrival =
            Arrival { len: cqe.byte_len() as usize, immediate: cqe.packet_immediate(), from };
        Some(match receive.report {
            Report::Signaled => Step::Taken(take(Done::Received(receive, arrival))),
            Report::Unsignaled => Step::Unsignaled,
        })
    }

    /// Frees the slot and the entry of a receive whose poll has ended.
    fn remove_receive(&mut self, id: Option<u16>) -> Option<Slot> {
        self.rx.remove(id?).inspect(|_| self.unused.add(1))
    }

    /// Frees the slot of `cqe`, and reports it.
    fn complete(&mut self, cqe: DecodedCqe, sink: &mut impl DirectSink) {
        match cqe {
            DecodedCqe::Send { id, result } => {
                let Some(slot) = self.tx.remove(id) else { return };
                let peer = self.peers[slot.link as usize];
                if self.routes.retired > 0 {
                    self.routes.count_completion(slot.link);
                }
                match (slot.request(), result) {
                    (Some(request), Ok(())) => sink.done(Done::Sent(request)),
                    (Some(request), Err(fault)) => sink.send_failed(request, peer, fault),
                    (None, _) => {
                        self.staging.buffer_release(slot.detail as u32);
                        sink.completed(slot.context as u64, result, Reader::default());
                    }
                }
            }
            DecodedCqe::Recv { id, is_write, len, immediate, from, qpn } => {
                let (slot, from) = (self.remove_receive(id), self.senders.origin(from, qpn));
                let arrival = |from| Arrival { len: len as usize, immediate, from: Some(from) };
                match (slot, slot.as_ref().and_then(Slot::request)) {
                    (None, _) if id.is_some() => {}
                    (None, _) => sink.done(Done::Written(None, arrival(from))),
                    (_, Some(receive)) if is_write => {
                        sink.done(Done::Written(Some(receive), arrival(from)))
                    }
                    (_, Some(receive)) => sink.done(Done::Received(receive, arrival(from))),
                    (Some(staged), None) => {
                        // Nothing takes the buffer again before this returns.
                        self.staging.buffer_release(staged.detail as u32);
                        let mut packet = self.staging.buffer(staged.detail as u32).reader(len);
                        packet.take_at_most(self.header_len);
                        sink.staged_ended(Ok(()));
                        match immediate {
                            Some(data) if is_write => sink.written(from, len as usize, data),
                            Some(data) => sink.received_immediate(from, packet, data),
                            None => sink.received(from, packet),
                        }
                    }
                }
            }
            DecodedCqe::RecvError { id, fault } => match self.remove_receive(id) {
                Some(slot) if let Some(receive) = slot.request() => {
                    sink.recv_failed(receive, fault)
                }
                Some(staged) => {
                    self.staging.buffer_release(staged.detail as u32);
                    sink.staged_ended(Err(fault));
                }
                None => tracing::warn!("a peer's write with data failed: {fault}"),
            },
            DecodedCqe::Reclaim => {}
        }
    }
}
