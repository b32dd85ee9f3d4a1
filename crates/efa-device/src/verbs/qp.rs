//! A queue pair on an adapter, with a completion queue of its own: posting WQEs and polling CQEs.
//!
//! rdma-core reports a bad work request only at the doorbell, and then drops the whole batch. So
//! everything that it would reject is rejected here first. Nothing is posted while a poll is open,
//! and nothing is polled while a batch is open. A *route* is a peer's AH, QPN and Q_Key. A send's
//! *tail* is a second SGE, in the caller's memory.

mod slow_path;

use std::collections::VecDeque;
use std::sync::Arc;

use efa_ibv::sys::{EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID, ibv_sge};
use efa_ibv::{CompChannel, Cq, CqInit, CqPoll, Opcode, Operation, Payload, QpInit};

use super::adapter::Adapter;
use super::advice;
use super::ah_table::{AhTable, Reclaim};
use super::chunk::Buffer;
use super::cqe::{Cqe, SenderField};
use super::recv_queue::{REPOST_BATCH, RecvQueue};
use super::routes::Routes;
use super::send_queue::SendQueue;
use super::senders::Senders;
use crate::{
    Addr, Caps, Error, Fault, FillResult, Outgoing, PostError, Qp, QpAttr, Remote, Route, Sge,
    Sink, WaitHandle, Writer,
};

/// An SRD or UD queue pair on an adapter.
#[derive(Debug)]
pub struct VerbsQp {
    /// `qp`, `cq` and `state` are dropped in this order: the adapter stops before its buffers go.
    qp: efa_ibv::Qp,
    cq: Cq,
    state: QpState,
    /// CQEs that were read, or made up for a failed batch, outside a poll. The next poll reports
    /// them.
    deferred: VecDeque<Cqe>,
    sender_field: SenderField,
    poll_batch: usize,
    cq_depth: u32,
    /// The completion queue was overrun, and that has been reported.
    is_broken: bool,
    inline_size: u32,
    caps: Caps,
    addr: Addr,
}

/// What a CQE updates. It is a struct of its own because an open poll borrows the CQ.
#[derive(Debug)]
struct QpState {
    tx: SendQueue,
    rx: RecvQueue,
    routes: Routes,
    senders: Senders,
}

impl VerbsQp {
    pub(super) fn construct(table: &Arc<AhTable>, attr: &QpAttr) -> Result<Self, Error> {
        let (adapter, pd, is_efa) = (&*table.adapter, &table.pd, table.adapter.efa.is_some());
        // Consumed receives wait to be reposted together, which must not reduce the wanted depth.
        let spare = if attr.rx_depth >= 4 * REPOST_BATCH { REPOST_BATCH } else { 0 };
        let (init, caps) =
            adapter.qp_init(&attr.clone().rx_depth(attr.rx_depth.saturating_add(spare)))?;
        let routes = Routes::construct(table);
        if (init.rx_depth as usize) < attr.rx_depth {
            let (depth, asked) = (init.rx_depth, attr.rx_depth);
            tracing::warn!(
                "senders wait once {depth} packets are unpolled, rather than {asked}: that is the adapter's limit"
            );
        }
        let (cq, cq_depth) = completion_queue(adapter, &init, attr)?;
        let mut qp = efa_ibv::Qp::construct(pd, &cq, &cq, &init)
            .map_err(|error| advice::queue("open a queue pair", adapter.attr.max_qp, error))?;
        let addr = adapter.addr_of(&qp, &init)?;
        let tx = SendQueue::construct(pd, init.tx_depth, caps.packet_size)?;
        let rx = RecvQueue::construct(pd, &mut qp, &init, caps.packet_size, attr.posts_on_demand)?;
        Ok(Self {
            qp,
            cq,
            state: QpState { tx, rx, routes, senders: Senders::construct(table) },
            deferred: VecDeque::new(),
            sender_field: SenderField::of(is_efa, &adapter.attr.gid),
            // Older soft-RoCE unlocks twice when a poll goes past the last CQE.
            poll_batch: if is_efa { attr.poll_batch.max(1) } else { 1 },
            cq_depth,
            is_broken: false,
            inline_size: init.inline_size,
            caps,
            addr,
        })
    }

    #[inline(always)]
    fn post_packet<F: FillResult>(
        &mut self,
        route: &Route,
        Outgoing { len, tail, token, .. }: Outgoing,
        immediate: Option<u32>,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let tail = tail.filter(|tail| tail.size() > 0);
        if len.saturating_add(tail.map_or(0, |tail| tail.size() as usize)) > self.caps.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        let (len, inline_size) = (len as u32, self.inline_size);
        // Soft-RoCE, at least up to rdma-core 55, adds up the lengths of an SGE list wrongly.
        let copied_tail = tail.filter(|_| len > 0 && self.sender_field != SenderField::Cqe);
        let room = len + copied_tail.map_or(0, |tail| tail.size());
        // An inline packet is written to a buffer too, from which it is returned after RNR.
        self.post(
            route,
            Operation::Send(immediate),
            room,
            token,
            #[inline(always)]
            |buffer| fill(buffer.writer(len)).check(),
            #[inline(always)]
            |buffer| match tail {
                // `writer` has asserted that `len` fits, so the length needs no second check.
                None if len <= inline_size => {
                    Payload::Inline(ibv_sge { length: len, ..buffer.sge(0) })
                }
                None => Payload::One(buffer.sge(len)),
                Some(tail) if len == 0 => Payload::One(raw(tail)),
                Some(tail) if copied_tail.is_some() => Payload::One(buffer.append(len, tail)),
                Some(tail) => Payload::Two(buffer.sge(len), raw(tail)),
            },
        )
    }

    #[inline(always)]
    fn post_rdma(
        &mut self,
        is_supported: bool,
        route: &Route,
        operation: Operation,
        local: Sge,
        token: u64,
    ) -> Result<(), PostError> {
        if !is_supported {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if local.size() as usize > self.caps.max_rdma_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        // The adapter wants a valid lkey even for zero bytes, and an empty range may have none.
        let sge = |buffer: &Buffer| if local.size() == 0 { buffer.sge(0) } else { raw(local) };
        self.post(route, operation, 0, token, |_| Ok(()), |buffer| Payload::One(sge(buffer)))
    }

    /// Takes a slot whose buffer holds `len` bytes, lets `fill` write that, and adds a WQE.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn post(
        &mut self,
        route: &Route,
        operation: Operation,
        len: u32,
        token: u64,
        fill: impl FnOnce(&mut Buffer) -> Result<(), PostError>,
        payload: impl FnOnce(&mut Buffer) -> Payload,
    ) -> Result<(), PostError> {
        let entry = self.state.routes.entries.get(route.index as usize);
        let entry = entry.ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        let is_first = !self.state.tx.has_batch();
        let Some(filled) = self.state.tx.slot_alloc(len as usize, fill) else {
            let overrun = PostError::Failed(Fault::OVERRUN);
            return Err(if self.is_broken { overrun } else { PostError::QueueFull });
        };
        let (index, slot) = filled?;
        (slot.token, slot.route, slot.len) = (token, route.index, len);
        // SAFETY: rdma-core's batch is open exactly while the send queue has one. The payload is the
        // slot's buffer, which is held until the CQE, or an `Sge`, which `Sge::new` keeps as long.
        unsafe {
            if is_first {
                self.qp.wr_start();
            }
            self.qp.wr_add(index.into(), operation, payload(&mut slot.buffer), &entry.dest);
        }
        Ok(())
    }

    /// Does what had to wait for the end of a poll that found something.
    #[inline]
    fn after_poll(&mut self) {
        if self.state.rx.buffers.pending >= self.state.rx.repost_batch {
            self.state.rx.repost(&mut self.qp);
        }
        if self.state.routes.has_unused_ah {
            self.reclaim_ahs(Reclaim::IfOnlyQp);
        }
    }
}

impl Drop for VerbsQp {
    /// rdma-core must be left with no open batch, and no CQE that names a destroyed queue pair.
    fn drop(&mut self) {
        if !self.qp.is_inherited() {
            self.defer_all();
        }
    }
}

impl Qp for VerbsQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    #[inline]
    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        match self.state.routes.add(to) {
            Err(error) if AhTable::has_run_out(&error) => {
                self.reclaim_ahs(Reclaim::Always);
                self.state.routes.add(to)
            }
            result => result,
        }
    }

    fn route_release(&mut self, route: Route) {
        self.state.routes.retire(&route, self.state.tx.outstanding_on(route.index));
        if self.state.routes.has_unused_ah {
            self.reclaim_ahs(Reclaim::IfOnlyQp);
        }
    }

    #[inline(always)]
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.post_packet(route, packet, None, fill)
    }

    #[inline]
    fn send_immediate<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        immediate: u32,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.post_packet(route, packet, Some(immediate), fill)
    }

    #[inline]
    fn read(
        &mut self,
        route: &Route,
        local: Sge,
        from: Remote,
        token: u64,
    ) -> Result<(), PostError> {
        self.post_rdma(
            self.caps.rdma_read,
            route,
            Operation::Read(from.key, from.addr),
            local,
            token,
        )
    }

    #[inline(always)]
    fn write(
        &mut self,
        route: &Route,
        local: Sge,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
    ) -> Result<(), PostError> {
        let write = Operation::Write(to.key, to.addr, immediate);
        self.post_rdma(self.caps.rdma_write, route, write, local, token)
    }

    #[inline]
    fn write_copy<F: FillResult>(
        &mut self,
        route: &Route,
        len: usize,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        if !self.caps.rdma_write {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if len > self.caps.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        let (write, len) = (Operation::Write(to.key, to.addr, immediate), len as u32);
        let fill = |buffer: &mut Buffer| fill(buffer.writer(len)).check();
        self.post(route, write, len, token, fill, |buffer| Payload::One(buffer.sge(len)))
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn flush(&mut self) {
        if self.state.tx.has_batch() {
            // SAFETY: `post` opened rdma-core's batch when it began the send queue's.
            match unsafe { self.qp.wr_complete() } {
                Ok(()) => _ = self.state.tx.batch_end(),
                Err(error) => self.fail_batch(error),
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        self.flush();
        if !self.deferred.is_empty() {
            return self.report_deferred(sink);
        }
        let Some(poll) = CqPoll::construct(&mut self.cq) else {
            if self.cq.is_overrun && !self.is_broken {
                self.handle_overrun(sink);
            }
            return;
        };
        self.state.report(poll, self.poll_batch - 1, self.sender_field, sink);
        self.after_poll();
    }

    fn reserve_receives(&mut self, count: usize) {
        self.flush();
        self.state.rx.reserve(&mut self.qp, count);
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        self.flush();
        self.state.rx.is_paused = is_paused || self.is_broken;
        self.state.rx.repost(&mut self.qp);
    }

    fn arm(&mut self) -> bool {
        self.flush();
        if !self.deferred.is_empty() || !self.cq.arm() {
            return false;
        }
        self.state.rx.repost(&mut self.qp);
        // A CQE from before the CQ was armed may cause no event.
        self.defer(1);
        self.deferred.is_empty()
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.cq.fd()
    }
}

impl QpState {
    /// Reports the current CQE of `poll`, and at most `more` further ones.
    #[inline(never)]
    fn report(
        &mut self,
        mut poll: CqPoll<'_>,
        mut more: usize,
        field: SenderField,
        sink: &mut impl Sink,
    ) {
        loop {
            if self.try_fast_complete(&poll, sink).is_none() {
                poll = self.complete_slowly(poll, field, sink);
            }
            let Some(left) = more.checked_sub(1) else { return };
            more = left;
            let Some(next) = poll.next() else { return };
            poll = next;
        }
    }

    /// The fast path: a successful CQE whose sender, if it has one, is cached. With `None`, nothing
    /// has changed.
    #[inline(always)]
    fn try_fast_complete<S: Sink>(&mut self, poll: &CqPoll<'_>, sink: &mut S) -> Option<()> {
        match poll.opcode()? {
            Opcode::Send => self.complete_send(poll.wr_id() as u32, Ok(()), sink),
            Opcode::Recv => {
                let immediate = if S::TAKES_IMMEDIATES { poll.packet_immediate() } else { None };
                let (len, qpn, ahn) = (poll.byte_len(), poll.src_qp() as u16, poll.slid() as u16);
                let from = self.senders.cached(ahn, qpn)?;
                match (self.rx.take(poll.wr_id() as u32, len), immediate) {
                    (Some(packet), None) => sink.received(from, packet),
                    (Some(packet), Some(data)) => sink.received_immediate(from, packet, data),
                    (None, _) => {}
                }
            }
            Opcode::RecvRdmaWithImm => {
                let (len, immediate) = (poll.byte_len(), poll.imm_data());
                let consumed_receive = !poll.is_unsolicited();
                let from = self.senders.cached(poll.slid() as u16, poll.src_qp() as u16)?;
                if consumed_receive {
                    self.rx.take(poll.wr_id() as u32, 0);
                }
                sink.written(from, len as usize, immediate);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn complete_send(&mut self, slot: u32, result: Result<(), Fault>, sink: &mut impl Sink) {
        let Some((route, slot)) = self.tx.slot_release(slot) else { return };
        if self.routes.retired > 0 {
            self.routes.count_completion(route);
        }
        let unsent = if result == Err(Fault::RNR) { slot.len } else { 0 };
        sink.completed(slot.token, result, slot.buffer.reader(unsent));
    }
}

#[inline]
fn raw(sge: Sge) -> ibv_sge {
    ibv_sge { addr: sge.addr() as u64, length: sge.size(), lkey: sge.lkey() }
}

/// Creates the completion queue for both sides of a queue pair, and returns it with its depth.
fn completion_queue(adapter: &Adapter, qp: &QpInit, attr: &QpAttr) -> Result<(Cq, u32), Error> {
    let (context, with_unsolicited) = (&adapter.context, qp.unsolicited_write_recv);
    // Unsolicited writes take CQEs, and no flow control limits them.
    let unsolicited = if with_unsolicited { attr.cq_depth.max(qp.rx_depth as usize) } else { 0 };
    let wanted = unsolicited.saturating_add((qp.tx_depth + qp.rx_depth) as usize);
    let depth = wanted.min(1 << adapter.max_cq_depth.max(1).ilog2()) as u32;
    let with_sgid = adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID);
    let make =
        |channel| Cq::construct(context, CqInit { depth, with_sgid, with_unsolicited }, channel);
    if attr.may_sleep {
        let channel =
            CompChannel::construct(context).map_err(Error::os("open a completion channel"))?;
        match make(Some(channel)) {
            Ok(cq) => return Ok((cq, depth)),
            Err(error) => tracing::warn!("waits will spin: the adapter gives no wake-ups: {error}"),
        }
    }
    let failed = |error| advice::queue("open a completion queue", adapter.attr.max_cq, error);
    Ok((make(None).map_err(failed)?, depth))
}
