//! A simulated queue pair. It never holds the network's lock while its caller's code runs. A
//! *route* is the handle for sending to one peer. A packet's *tail* is payload that stays in the
//! caller's registered memory.

use std::time::Duration;

use efa_os::wait::WaitHandle;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::SimNet;
use super::qp_state::Cqe;
use super::request::{Op, WorkRequest};
use crate::{
    Addr, Caps, Error, Fault, FillResult, Gid, Origin, Outgoing, PostError, Qp, QpAttr, Remote,
    Route, Sge, Sink, Writer,
};

/// The most that one poll reports.
const BATCH: usize = 32;
/// What a packet holds where `fill` wrote nothing. Zeros would pass for data too easily.
const STALE: u8 = 0xa5;

/// A queue pair on a simulated network.
#[derive(Debug)]
pub struct SimQp {
    pub(crate) net: SimNet,
    addr: Addr,
    caps: Caps,
    /// How many more requests may be posted before a completion is polled.
    slots: usize,
    /// A post got `QueueFull` since the last poll, so later ones do too, as on an adapter.
    is_full: bool,
    routes: Slab<Addr>,
    peer_hints: FxHashMap<(Gid, u16), u32>,
}

impl SimQp {
    pub(super) fn construct(
        net: SimNet,
        gid: Gid,
        caps: Caps,
        attr: &QpAttr,
    ) -> Result<Self, Error> {
        let exhausted = || Error::NoDevice("this host has no queue pair number left".to_owned());
        let addr = net.world().add_qp(gid, attr).ok_or_else(exhausted)?;
        let slots = attr.tx_depth.min(net.world().attr.tx_depth).max(1);
        Ok(Self {
            net,
            addr,
            caps,
            slots,
            is_full: false,
            routes: Slab::new(),
            peer_hints: FxHashMap::default(),
        })
    }

    /// Posts what `op` makes, which is called only if the request is accepted.
    fn post(
        &mut self,
        route: &Route,
        token: u64,
        op: impl FnOnce() -> Result<Op, PostError>,
    ) -> Result<(), PostError> {
        let to = self.routes.get(route.index as usize).filter(|_| !route.is_shm);
        let to = *to.ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        self.is_full = self.is_full || self.slots == 0 || self.net.world().injects_queue_full();
        if self.is_full {
            return Err(PostError::QueueFull);
        }
        let request = WorkRequest::new(self.addr, to, token, op()?);
        self.slots -= 1;
        self.net.world().post(request);
        Ok(())
    }

    fn packet_post<F: FillResult>(
        &mut self,
        route: &Route,
        Outgoing { len, tail, token, .. }: Outgoing,
        immediate: Option<u32>,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        if len.saturating_add(tail.map_or(0, |tail| tail.range().len())) > self.caps.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        self.post(route, token, || Ok(Op::Send { head: filled(len, fill)?, tail, immediate }))
    }

    fn origin<'a>(&'a mut self, from: &'a Addr) -> Origin<'a> {
        let peer_hint = self.peer_hints.entry((from.gid, from.qpn)).or_default();
        Origin::new(&from.gid, from.qpn, peer_hint)
    }

    fn report(&mut self, cqe: Cqe, sink: &mut impl Sink) {
        match cqe {
            Cqe::Received { from, packet, immediate: Some(immediate) } => {
                sink.received_immediate(self.origin(&from), packet[..].into(), immediate);
            }
            Cqe::Received { from, packet, immediate: None } => {
                sink.received(self.origin(&from), packet[..].into());
            }
            Cqe::Written { from, len, immediate } => {
                sink.written(self.origin(&from), len, immediate);
            }
            Cqe::Completed(request, result) => {
                self.slots += 1;
                let unsent = match (&request.op, result) {
                    (Op::Send { head, .. } | Op::Write { head, .. }, Err(Fault::RNR)) => &head[..],
                    _ => &[],
                };
                sink.completed(request.token, result, unsent.into());
            }
        }
    }
}

fn check_rdma(is_offered: bool, len: usize, limit: usize) -> Result<(), PostError> {
    if !is_offered {
        Err(PostError::Failed(Fault::UNSUPPORTED))
    } else if len > limit {
        Err(PostError::Failed(Fault::TOO_LONG))
    } else {
        Ok(())
    }
}

fn filled<F: FillResult>(
    len: usize,
    fill: impl FnOnce(Writer<'_>) -> F,
) -> Result<Vec<u8>, PostError> {
    let mut bytes = vec![STALE; len];
    fill(bytes.as_mut_slice().into()).check()?;
    Ok(bytes)
}

impl Drop for SimQp {
    fn drop(&mut self) {
        self.net.world().remove_qp(&self.addr);
    }
}

impl Qp for SimQp {
    fn addr(&self) -> Addr {
        self.addr
    }

    fn caps(&self) -> &Caps {
        &self.caps
    }

    fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        let (index, mut world) = (self.routes.insert(*to) as u32, self.net.world());
        let handle = world.addr_handle(self.addr.gid, to.gid);
        world.qp_state(&self.addr).map(|qp_state| qp_state.handles.insert(index, handle));
        Ok(Route { index, is_shm: false })
    }

    fn route_release(&mut self, route: Route) {
        self.routes.try_remove(route.index as usize);
        self.net.world().qp_state(&self.addr).map(|qp_state| qp_state.handles.remove(&route.index));
    }

    fn send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.packet_post(route, packet, None, fill)
    }

    fn send_immediate<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        immediate: u32,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        self.packet_post(route, packet, Some(immediate), fill)
    }

    fn read(
        &mut self,
        route: &Route,
        local: Sge,
        from: Remote,
        token: u64,
    ) -> Result<(), PostError> {
        check_rdma(self.caps.rdma_read, local.range().len(), self.caps.max_rdma_size)?;
        self.post(route, token, || Ok(Op::Read { local, from }))
    }

    fn write(
        &mut self,
        route: &Route,
        local: Sge,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
    ) -> Result<(), PostError> {
        check_rdma(self.caps.rdma_write, local.range().len(), self.caps.max_rdma_size)?;
        self.post(route, token, || {
            Ok(Op::Write { head: vec![], local: Some(local), to, immediate })
        })
    }

    fn write_copy<F: FillResult>(
        &mut self,
        route: &Route,
        len: usize,
        to: Remote,
        immediate: Option<u32>,
        token: u64,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        check_rdma(self.caps.rdma_write, len, self.caps.packet_size)?;
        self.post(route, token, || {
            Ok(Op::Write { head: filled(len, fill)?, local: None, to, immediate })
        })
    }

    fn flush(&mut self) {
        self.net.world().flush(&self.addr);
    }

    fn poll(&mut self, sink: &mut impl Sink) {
        self.is_full = false;
        self.net.world().tick();
        for _ in 0..BATCH {
            let Some(cqe) = self.net.world().next_cqe(&self.addr) else { break };
            self.report(cqe, sink);
        }
    }

    fn pause_receiving(&mut self, is_paused: bool) {
        if let Some(qp_state) = self.net.world().qp_state(&self.addr) {
            qp_state.pause(is_paused);
        }
    }

    fn arm(&mut self) -> bool {
        false
    }

    fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        None
    }

    fn now(&self) -> Duration {
        self.net.now()
    }
}
