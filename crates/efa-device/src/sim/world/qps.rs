//! Creating, destroying and looking up queue pairs.

use std::sync::Arc;

use super::World;
use crate::sim::qp_state::{Cqe, QpState};
use crate::sim::request::WorkRequest;
use crate::{Addr, Fault, Gid, QpAttr};

impl World {
    /// Gives a queue pair the host's lowest free number, so that numbers are reused at once.
    pub(in crate::sim) fn add_qp(&mut self, gid: Gid, attr: &QpAttr) -> Option<Addr> {
        let qpn = (0..=u16::MAX).find(|&qpn| !self.qps.contains_key(&(gid, qpn)))?;
        let connid = self.random.u32(1..1 << 31);
        let receives = attr.rx_depth.min(self.attr.rx_depth).max(1);
        self.qps.insert((gid, qpn), QpState::new(connid, receives, attr.rnr_retry));
        Some(Addr { gid, qpn, connid, host: 0 })
    }

    /// Ends a queue pair and its requests. A packet that needs no more of its memory may already
    /// be on the wire, so half of those still arrive.
    pub(in crate::sim) fn remove_qp(&mut self, addr: &Addr) {
        let Some(qp_state) = self.qp_state(addr) else { return };
        let mut ended: Vec<WorkRequest> = std::mem::take(&mut qp_state.unflushed);
        ended.extend(qp_state.cq.drain(..).filter_map(|cqe| match cqe {
            Cqe::Completed(request, _) => Some(request),
            _ => None,
        }));
        self.qps.remove(&(addr.gid, addr.qpn));
        let lost = self.in_flight.extract_if(.., |_, flight| {
            let may_arrive = flight.result.is_none() && flight.request.op.local().is_none();
            flight.request.from.id() == addr.id() && !(may_arrive && self.random.bool())
        });
        ended.extend(lost.map(|(_, flight)| flight.request));
        ended.iter().for_each(|request| self.count_user(request, -1));
    }

    pub(in crate::sim) fn kill(&mut self, addr: &Addr) {
        if self.qp_state(addr).is_some() {
            self.remove_qp(addr);
            self.killed.insert(addr.id());
        }
    }

    pub(in crate::sim) fn qp_state(&mut self, addr: &Addr) -> Option<&mut QpState> {
        self.qps.get_mut(&(addr.gid, addr.qpn)).filter(|qp_state| qp_state.connid == addr.connid)
    }

    /// Returns the queue pair at `addr`, or the fault with which a request to it fails.
    pub(super) fn target(&mut self, addr: &Addr) -> Result<&mut QpState, Fault> {
        let is_reused = self.qps.contains_key(&(addr.gid, addr.qpn));
        let fault = if !self.hosts.contains(&addr.gid) {
            Fault::UNREACHABLE
        } else if self.killed.contains(&addr.id()) && !is_reused {
            Fault::UNRESPONSIVE
        } else {
            Fault::NO_QP
        };
        self.qp_state(addr).ok_or(fault)
    }

    /// Address handles belong to the adapter, so a route of any of its queue pairs will do.
    pub(super) fn has_route(&self, host: Gid, to: &Gid) -> bool {
        let mut qps = self.qps.range((host, 0)..=(host, u16::MAX));
        qps.any(|(_, qp_state)| qp_state.has_route(to))
            || self.handles.get(&(host, *to)).is_some_and(|handle| Arc::strong_count(handle) > 1)
    }
}
