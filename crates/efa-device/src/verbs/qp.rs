//! A queue pair on an adapter, with a completion queue of its own.

mod post;
mod progress;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use efa_os::wait::WaitHandle;

use super::adapter::Adapter;
use super::advice;
use super::ah_table::{AhTable, Sweep};
use super::event::{Event, Naming};
use super::ibv::{self, Channel, Cq, CqAttr, EfaCaps, QpShape, Work};
use super::ledger::Ledger;
use super::recv_queue::{REPOST_BATCH, RecvQueue};
use super::routes::Routes;
use super::send_queue::SendQueue;
use super::senders::Senders;
use crate::{
    Addr, Caps, Error, FillResult, Outgoing, PostError, Qp, QpAttr, QpKind, Remote, Route, Sge,
    Sink, Writer,
};

/// An SRD or UD queue pair on an adapter.
#[derive(Debug)]
pub struct VerbsQp {
    /// These three are dropped in this order: the adapter stops before it loses anything.
    qp: ibv::Qp,
    cq: Cq,
    ledger: Ledger,
    /// What had to be taken from the adapter, or failed, outside a poll.
    held: VecDeque<Event>,
    naming: Naming,
    poll_batch: usize,
    cq_depth: u32,
    /// Its completion queue was overrun, and that has been reported.
    is_broken: bool,
    inline_size: u32,
    caps: Caps,
    addr: Addr,
}

impl VerbsQp {
    pub(super) fn construct(table: &Arc<AhTable>, attr: &QpAttr) -> Result<Self, Error> {
        let (adapter, pd) = (&*table.adapter, &table.pd);
        // Used receives wait for a shared doorbell, and must not come off what was asked for.
        let spare = if attr.rx_depth >= 4 * REPOST_BATCH { REPOST_BATCH } else { 0 };
        let with_spare = attr.clone().rx_depth(attr.rx_depth.saturating_add(spare));
        let (shape, is_efa) = (shape(adapter, &with_spare)?, adapter.efa.is_some());
        let routes = Routes::construct(table);
        if (shape.rx_depth as usize) < attr.rx_depth {
            let (depth, asked) = (shape.rx_depth, attr.rx_depth);
            tracing::warn!(
                "senders wait once {depth} packets are unpolled, rather than {asked}: that is the adapter's limit"
            );
        }
        let cq_attr = cq_attr(adapter, &shape, attr.cq_depth);
        let cq = completion_queue(adapter, cq_attr, attr.may_sleep)?;
        let mut qp = ibv::Qp::construct(pd, &cq, &shape)
            .map_err(|error| advice::queue("open a queue pair", adapter.attr.max_qp, error))?;
        let addr = addr(adapter, &qp, &shape)?;
        let tx = SendQueue::construct(pd, shape.tx_depth, shape.caps.packet_size)?;
        let rx = RecvQueue::construct(pd, &mut qp, &shape, attr.posts_on_demand)?;
        Ok(Self {
            qp,
            cq,
            ledger: Ledger { tx, rx, routes, senders: Senders::construct(table) },
            held: VecDeque::new(),
            naming: Naming::of(is_efa, &adapter.attr.gid),
            // Older soft-RoCE unlocks twice when a poll goes past the last completion.
            poll_batch: if is_efa { attr.poll_batch.max(1) } else { 1 },
            cq_depth: cq_attr.depth,
            is_broken: false,
            inline_size: shape.inline_size,
            caps: shape.caps,
            addr,
        })
    }
}

impl Drop for VerbsQp {
    /// rdma-core must hold no lock, and no completion that names a queue pair which is gone.
    fn drop(&mut self) {
        if self.qp.owner.is_this_process() {
            self.hold_all();
        }
    }
}

pub(super) fn addr(adapter: &Adapter, qp: &ibv::Qp, shape: &QpShape) -> Result<Addr, Error> {
    let too_wide = |_| Error::NoDevice("a queue pair number does not fit an address".into());
    let qpn = qp.number().try_into().map_err(too_wide)?;
    Ok(Addr { gid: adapter.attr.gid, qpn, connid: shape.qkey, host: 0 })
}

pub(super) fn shape(adapter: &Adapter, attr: &QpAttr) -> Result<QpShape, Error> {
    let Caps { packet_size, version, unsolicited_write_recv, .. } = adapter.caps;
    let depth = |asked: usize, limit: usize| {
        // The driver rounds up to a power of two, which must not take it past a limit.
        let limit = limit.min(adapter.max_cq_depth / 2).max(1);
        asked.clamp(1, 1 << limit.ilog2()) as u32
    };
    let datagram = QpShape {
        kind: attr.kind,
        caps: Caps { packet_size, version, send_immediate: true, ..Caps::default() },
        tx_depth: depth(attr.tx_depth, adapter.attr.max_tx_depth),
        rx_depth: depth(attr.rx_depth, adapter.attr.max_rx_depth),
        inline_size: adapter.attr.inline_size as u32,
        qkey: 0,
        rnr_retry: None,
    };
    match (attr.kind, adapter.efa) {
        (QpKind::Datagram, _) => Ok(datagram),
        (QpKind::Reliable, Some(efa)) => Ok(QpShape {
            caps: Caps {
                unsolicited_write_recv: unsolicited_write_recv && attr.unsolicited_write_recv,
                ..adapter.caps
            },
            // Keys with the top bit set are privileged.
            qkey: ((efa_os::host::random() >> 33) as u32).max(1),
            rnr_retry: efa.contains(EfaCaps::RNR_RETRY).then_some(attr.rnr_retry.min(7)),
            ..datagram
        }),
        (QpKind::Reliable, None) => Err(Error::NoDevice(format!(
            "{} is not an EFA adapter, so it has only datagram queue pairs",
            adapter.name
        ))),
    }
}

fn cq_attr(adapter: &Adapter, shape: &QpShape, unsolicited: usize) -> CqAttr {
    let with_unsolicited = shape.caps.unsolicited_write_recv;
    // Unsolicited writes take entries, and nothing holds them back.
    let unsolicited = if with_unsolicited { unsolicited.max(shape.rx_depth as usize) } else { 0 };
    let wanted = unsolicited.saturating_add((shape.tx_depth + shape.rx_depth) as usize);
    let depth = wanted.min(1 << adapter.max_cq_depth.max(1).ilog2()) as u32;
    CqAttr { depth, with_sgid: adapter.has(EfaCaps::CQ_WITH_SGID), with_unsolicited }
}

fn completion_queue(adapter: &Adapter, attr: CqAttr, may_sleep: bool) -> Result<Cq, Error> {
    let context = &adapter.context;
    if may_sleep {
        let channel =
            Channel::construct(context).map_err(Error::os("open a completion channel"))?;
        match Cq::construct(context, attr, Some(channel)) {
            Ok(cq) => return Ok(cq),
            Err(error) => tracing::warn!("waits will spin: the adapter gives no wake-ups: {error}"),
        }
    }
    Cq::construct(context, attr, None)
        .map_err(|error| advice::queue("open a completion queue", adapter.attr.max_cq, error))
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
        match self.ledger.routes.add(to) {
            Err(error) if AhTable::has_run_out(&error) => {
                self.sweep(Sweep::Always);
                self.ledger.routes.add(to)
            }
            result => result,
        }
    }

    fn route_release(&mut self, route: Route) {
        self.ledger.routes.retire(&route, self.ledger.tx.count_on(route.index));
        self.sweep_if_needed();
    }

    #[inline(always)]
    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.packet_post(route, packet, None, fill)
    }

    #[inline]
    fn send_immediate<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        immediate: u32,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.packet_post(route, packet, Some(immediate), fill)
    }

    #[inline]
    fn read(
        &mut self,
        route: &Route,
        local: Sge,
        from: Remote,
        token: u64,
    ) -> Result<(), PostError> {
        self.rdma_post(self.caps.rdma_read, route, Work::Read(from), local, token)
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
        self.rdma_post(self.caps.rdma_write, route, Work::Write(to, immediate), local, token)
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
        self.copy_post(route, Work::Write(to, immediate), len, token, fill)
    }

    #[inline(always)]
    fn flush(&mut self) {
        if self.ledger.tx.has_batch() {
            self.ring();
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) {
        self.flush();
        if self.held.is_empty() { self.report_fresh(sink) } else { self.report_held(sink) }
    }

    fn reserve_receives(&mut self, count: usize) {
        self.flush();
        self.ledger.rx.reserve(&mut self.qp, count);
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        self.flush();
        self.ledger.rx.is_paused = is_paused || self.is_broken;
        self.ledger.rx.repost(&mut self.qp);
    }

    fn arm(&mut self) -> bool {
        self.flush();
        if !self.held.is_empty() || !self.cq.arm() {
            return false;
        }
        self.ledger.rx.repost(&mut self.qp);
        // What came before the request may wake nobody.
        self.hold(1);
        self.held.is_empty()
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.cq.wait_handle()
    }

    fn now(&self) -> Duration {
        efa_os::host::now()
    }
}
