//! A queue pair on an adapter, with a completion queue of its own: posting WQEs and polling CQEs.
//!
//! libibverbs reports a bad work request only at the doorbell, and then drops the whole batch, and
//! on the direct data path a bad one may stop the queue pair. So all that libibverbs would reject is
//! rejected here first. Nothing is polled while a batch is open. A *route* is a peer's AH, QPN and
//! Q_Key. A send's *tail* is a second SGE, in the caller's memory.

mod slow_path;

use std::collections::VecDeque;
use std::sync::Arc;

use efa_ibv::sys::{EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID, ibv_sge};
use efa_ibv::{CompChannel, Cq, CqInit, Hint, NARROW_INLINE, Opcode, Operation, Payload, QpInit};

use super::adapter::Adapter;
use super::advice;
use super::ah_table::{AhTable, Reclaim};
use super::chunk::Buffer;
use super::cqe::{Cqe, SenderField};
use super::recv_queue::{REPOST_BATCH, RecvQueue};
use super::routes::Routes;
use super::send_queue::{Class, SendQueue};
use super::senders::Senders;
use crate::{
    Addr, Caps, Error, Fault, FillResult, Outgoing, PostError, Qp, QpAttr, RdmaBatch, Remote,
    Route, Sge, Sink, WaitHandle, Writer,
};

/// An SRD or UD queue pair on an adapter.
#[derive(Debug)]
pub struct VerbsQp {
    /// Declared first, so that the queue pair is destroyed before its completion queue.
    state: QpState,
    cq: Cq,
    /// CQEs that were read, or made up for a failed batch, outside a poll. The next poll reports
    /// them.
    deferred: VecDeque<Cqe>,
    /// Soft-RoCE, at least up to rdma-core 55, adds up the lengths of an SGE list wrongly.
    copies_tails: bool,
    poll_batch: usize,
    cq_depth: u32,
    /// The completion queue was overrun, and that has been reported.
    is_broken: bool,
    inline_size: u32,
    /// The longest write and the longest read, or 0 where the queue pair has none.
    max_rdma_size: [u32; 2],
    caps: Caps,
    addr: Addr,
}

/// What a CQE updates. It is a struct of its own because a CQE borrows the CQ.
#[derive(Debug)]
struct QpState {
    /// Declared first, so that the adapter stops before its buffers go.
    qp: efa_ibv::Qp,
    tx: SendQueue,
    rx: RecvQueue,
    routes: Routes,
    senders: Senders,
    sender_field: SenderField,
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
        let mut qp = adapter.qp_open(pd, &cq, &cq, &init, &[])?;
        let addr = adapter.addr_of(&qp, &init)?;

        let tx = SendQueue::construct(pd, init.tx_depth, caps.packet_size, attr.huge_pages)?;
        let rx = RecvQueue::construct(pd, &mut qp, &init, caps.packet_size, attr)?;
        let (senders, sender_field) = (Senders::construct(table), SenderField::of(adapter));
        Ok(Self {
            state: QpState { qp, tx, rx, routes, senders, sender_field },
            cq,
            deferred: VecDeque::new(),
            copies_tails: !is_efa,
            poll_batch: attr.poll_batch.max(1),
            cq_depth,
            is_broken: false,
            inline_size: init.inline_size,
            max_rdma_size: [caps.rdma_write, caps.rdma_read]
                .map(|has| u32::from(has) * caps.max_rdma_size as u32),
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
        let copied_tail = tail.filter(|_| len > 0 && self.copies_tails);
        let room = len + copied_tail.map_or(0, |tail| tail.size());
        // An inline packet is written to a buffer too, from which it is returned after RNR.
        self.post(
            route,
            Operation::Send(immediate),
            (Class::of(room), room),
            token,
            #[inline(always)]
            |buffer| {
                buffer.clear_inline();
                fill(buffer.writer(len)).check()
            },
            #[inline(always)]
            |buffer| match tail {
                None if len <= inline_size => buffer.inline(len),
                None => Payload::One(buffer.sge(len)),
                Some(tail) if len == 0 => Payload::One(raw(tail)),
                Some(tail) if copied_tail.is_some() => Payload::One(buffer.append(len, tail)),
                Some(tail) => Payload::Two(buffer.sge(len), raw(tail)),
            },
        )
    }

    /// Nothing is called on the way to the ring, so the request stays in registers.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn post_rdma(
        &mut self,
        route: &Route,
        operation: Operation,
        local: Sge,
        token: u64,
    ) -> Result<(), PostError> {
        let QpState { qp, tx, routes, .. } = &mut self.state;
        let is_read = matches!(operation, Operation::Read(..));
        if local.size().wrapping_sub(1) < self.max_rdma_size[usize::from(is_read)]
            && let Some(entry) = routes.entries.get(route.index as usize)
            && qp.has_room_in_batch()
            && let Some(index) = tx.slot_alloc_empty(route.index, token)
        {
            // SAFETY: `Sge::new` keeps the memory until the CQE. The operation and its length have
            // been checked, the batch has room, and the slot is the request's room in the queue.
            unsafe { qp.send_add_to_ring(index, operation, Payload::One(raw(local)), &entry.dest) };
            return Ok(());
        }
        std::hint::cold_path();
        self.post_any_rdma(route, &{ operation }, &{ local }, token)
    }

    #[inline(never)]
    fn post_any_rdma(
        &mut self,
        route: &Route,
        &operation: &Operation,
        &local: &Sge,
        token: u64,
    ) -> Result<(), PostError> {
        if self.max_rdma_size[usize::from(matches!(operation, Operation::Read(..)))] == 0 {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if local.size() as usize > self.caps.max_rdma_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        // The adapter wants a valid lkey even for zero bytes, and an empty range may have none.
        let sge = |buffer: &Buffer| if local.size() == 0 { buffer.sge(0) } else { raw(local) };
        self.post(
            route,
            operation,
            (Class::Empty, 0),
            token,
            |_| Ok(()),
            |buffer| Payload::One(sge(buffer)),
        )
    }

    /// Takes a slot of `class`, lets `fill` write `len` bytes to its buffer, and adds a WQE.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn post(
        &mut self,
        route: &Route,
        operation: Operation,
        (class, len): (Class, u32),
        token: u64,
        fill: impl FnOnce(&mut Buffer) -> Result<(), PostError>,
        payload: impl FnOnce(&mut Buffer) -> Payload,
    ) -> Result<(), PostError> {
        let entry = self.state.routes.entries.get(route.index as usize);
        let entry = entry.ok_or(PostError::Failed(Fault::BAD_ROUTE))?;

        let Some(filled) = self.state.tx.slot_alloc(class, fill) else {
            let overrun = PostError::Failed(Fault::OVERRUN);
            return Err(if self.is_broken { overrun } else { PostError::QueueFull });
        };
        let (index, slot) = filled?;
        (slot.token, slot.route, slot.len) = (token, route.index, len);
        // SAFETY: the payload is the slot's buffer, which is held until the CQE, or an `Sge`, which
        // `Sge::new` keeps as long. The callers have checked the request, and the slot is its room.
        unsafe { self.state.qp.send_add(index, operation, payload(&mut slot.buffer), &entry.dest) };
        Ok(())
    }

    /// Reports a batch of CQEs.
    #[inline(never)]
    fn report(&mut self, sink: &mut impl Sink) {
        self.cq.poll_batch(
            self.poll_batch,
            #[inline(always)]
            |cqe| {
                if self.state.try_fast_complete(cqe, sink).is_none() {
                    self.state.complete_slowly(cqe, sink);
                }
            },
        );
        self.cq.end_poll();
        self.after_poll();
    }

    /// Does what had to wait for the end of a poll that found something.
    #[inline]
    fn after_poll(&mut self) {
        if self.state.qp.recv_pending() >= self.state.rx.repost_batch {
            self.state.rx.repost(&mut self.state.qp);
        }
        if self.state.routes.has_unused_ah {
            self.reclaim_ahs(Reclaim::IfOnlyQp);
        }
    }
}

impl Drop for VerbsQp {
    /// Requests that were posted go out, and libibverbs is left with no open batch.
    fn drop(&mut self) {
        if !self.state.qp.is_inherited() {
            self.flush();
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
        self.post_rdma(route, Operation::Read(from.key, from.addr), local, token)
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
        self.write_with_hint(route, local, to, immediate, token, false)
    }

    #[inline(always)]
    fn write_with_hint(
        &mut self,
        route: &Route,
        local: Sge,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
        is_high_pps: bool,
    ) -> Result<(), PostError> {
        let hint = if is_high_pps { Hint::HighPps } else { Hint::None };
        let write = Operation::Write(to.key, to.addr, immediate, hint);
        self.post_rdma(route, write, local, token)
    }

    fn rdma_all(&mut self, route: &Route, mut batch: RdmaBatch<'_>, token: u64) -> usize {
        let max = self.max_rdma_size[usize::from(batch.is_read)];
        let count = match batch.immediate {
            _ if batch.is_read => self.state.add_all(route, batch, (max, token), Operation::Read),
            immediate => {
                let write = move |key, addr| Operation::Write(key, addr, immediate, Hint::None);
                self.state.add_all(route, batch, (max, token), write)
            }
        };
        // What needs more slots or libibverbs is left.
        batch.segments = &batch.segments[count..];
        count + batch.post_each(self, route, token)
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
        let (write, len) = (Operation::Write(to.key, to.addr, immediate, Hint::None), len as u32);
        let is_inline =
            self.inline_size as usize > NARROW_INLINE && (1..=self.inline_size).contains(&len);
        let fill = |buffer: &mut Buffer| fill(buffer.writer(len)).check();
        self.post(route, write, (Class::of(len), len), token, fill, |buffer| {
            if is_inline { buffer.inline(len) } else { Payload::One(buffer.sge(len)) }
        })
    }

    #[inline(always)]
    fn flush(&mut self) {
        if let Err(batch) = self.state.qp.send_flush() {
            self.fail_batch(batch);
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        self.flush();
        if !self.deferred.is_empty() {
            return self.report_deferred(sink);
        }
        if !self.cq.is_empty() {
            self.report(sink);
        } else if self.cq.is_overrun() && !self.is_broken {
            self.handle_overrun(sink);
        }
    }

    fn reserve_receives(&mut self, count: usize) {
        self.flush();
        self.state.rx.reserve(&mut self.state.qp, count);
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        self.flush();
        self.state.rx.is_paused = is_paused || self.is_broken;
        self.state.rx.repost(&mut self.state.qp);
    }

    fn arm(&mut self) -> bool {
        self.flush();
        if !self.deferred.is_empty() || !self.cq.arm() {
            return false;
        }
        self.state.rx.repost(&mut self.state.qp);
        // A CQE from before the CQ was armed may cause no event, nor does an overrun.
        self.cq.is_empty() && self.cq.is_overrun() == self.is_broken
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.cq.fd()
    }
}

impl QpState {
    /// Writes the WQEs of a batch with no call in the loop, and returns how many.
    #[inline(never)]
    #[allow(unsafe_code)]
    fn add_all(
        &mut self,
        route: &Route,
        batch: RdmaBatch<'_>,
        (max, token): (u32, u64),
        operation: impl Fn(u32, u64) -> Operation,
    ) -> usize {
        let (Self { qp, tx, routes, .. }, index) = (self, route.index);
        let Some(entry) = routes.entries.get(index as usize) else { return 0 };
        tx.slot_alloc_all(batch.segments.len(), |count, slots| {
            let mut segments = batch.segments[..count].iter();
            let next = || {
                let (here, there) = batch.request(segments.next()?, max)?;
                Some((
                    slots.take(index, token)?,
                    operation(there.key, there.addr),
                    Payload::One(raw(here)),
                ))
            };
            // SAFETY: `RdmaBatch::new` keeps the memory until the CQE. The queue pair has the operation
            // for lengths up to `max`, and each slot is its request's room in the queue.
            unsafe { qp.send_add_all(&entry.dest, next) };
        })
    }

    /// The fast path: a successful CQE whose sender, if it has one, is cached. With `None`, nothing
    /// has changed.
    #[inline(always)]
    fn try_fast_complete<S: Sink>(&mut self, cqe: efa_ibv::Cqe<'_>, sink: &mut S) -> Option<()> {
        match cqe.opcode()? {
            Opcode::Send => self.complete_send(cqe.id(), Ok(()), sink),
            Opcode::Recv => {
                let immediate = if S::TAKES_IMMEDIATES { cqe.packet_immediate() } else { None };
                let from = self.senders.cached(cqe.ahn(), cqe.src_qp())?;
                match (self.rx.take(&mut self.qp, cqe.id(), cqe.byte_len()), immediate) {
                    (Some(packet), None) => sink.received(from, packet),
                    (Some(packet), Some(data)) => sink.received_immediate(from, packet, data),
                    (None, _) => {}
                }
            }
            Opcode::RecvRdmaWithImm => {
                let from = self.senders.cached(cqe.ahn(), cqe.src_qp())?;
                if !cqe.is_unsolicited() {
                    self.rx.take(&mut self.qp, cqe.id(), 0);
                }
                sink.written(from, cqe.byte_len() as usize, cqe.imm_data());
            }
        }
        Some(())
    }

    #[inline(always)]
    fn complete_send(&mut self, slot: u16, result: Result<(), Fault>, sink: &mut impl Sink) {
        let Some((route, slot)) = self.tx.slot_release(slot) else { return };
        if self.routes.retired > 0 {
            self.routes.count_completion(route);
        }
        let unsent = if result == Err(Fault::RNR) { slot.len } else { 0 };
        sink.completed(slot.token, result, slot.buffer.reader(unsent));
    }
}

#[inline]
pub(super) fn raw(sge: Sge) -> ibv_sge {
    ibv_sge { addr: sge.addr() as u64, length: sge.size(), lkey: sge.lkey() }
}

/// Creates the completion queue for both sides of a queue pair, and returns it with its depth.
fn completion_queue(adapter: &Adapter, qp: &QpInit, attr: &QpAttr) -> Result<(Cq, u32), Error> {
    let (context, with_unsolicited) = (&adapter.context, qp.unsolicited_write_recv);
    // Unsolicited writes take CQEs, and no flow control limits them.
    let unsolicited = if with_unsolicited { attr.cq_depth.max(qp.rx_depth as usize) } else { 0 };
    let wanted = unsolicited.saturating_add((qp.tx_depth + qp.rx_depth) as usize);
    let depth = wanted.min((1 << adapter.max_cq_depth.max(2).ilog2()) - 1) as u32;
    let with_sgid = adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID);
    let init = CqInit { depth, with_sgid, with_unsolicited, is_direct: attr.data_path_direct };
    let make = |channel| Cq::construct(context, init, channel);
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
