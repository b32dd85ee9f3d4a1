//! Queue pairs coming and going.

use std::sync::Arc;

use super::World;
use crate::sim::request::Request;
use crate::sim::station::{Report, Station};
use crate::{Addr, Fault, Gid, QpAttr};

impl World {
    /// Gives a queue pair the host's lowest free number, so that numbers are reused at once.
    pub(in crate::sim) fn join(&mut self, gid: Gid, attr: &QpAttr) -> Option<Addr> {
        let qpn = (0..=u16::MAX).find(|&qpn| !self.stations.contains_key(&(gid, qpn)))?;
        let connid = self.random.u32(1..1 << 31);
        let receives = attr.rx_depth.min(self.attr.rx_depth).max(1);
        self.stations.insert((gid, qpn), Station::new(connid, receives, attr.rnr_retry));
        Some(Addr { gid, qpn, connid, host: 0 })
    }

    /// Ends a queue pair and its requests. A packet that needs no more of its memory may already
    /// be on the wire, so half of those still arrive.
    pub(in crate::sim) fn leave(&mut self, addr: &Addr) {
        let Some(station) = self.station(addr) else { return };
        let mut ended: Vec<Request> = std::mem::take(&mut station.unflushed);
        ended.extend(station.reports.drain(..).filter_map(|report| match report {
            Report::Completed(request, _) => Some(request),
            _ => None,
        }));
        self.stations.remove(&(addr.gid, addr.qpn));
        let lost = self.flights.extract_if(.., |_, flight| {
            let may_arrive = flight.result.is_none() && flight.request.work.local().is_none();
            flight.request.from.id() == addr.id() && !(may_arrive && self.random.bool())
        });
        ended.extend(lost.map(|(_, flight)| flight.request));
        ended.iter().for_each(|request| self.count_user(request, -1));
    }

    pub(in crate::sim) fn kill(&mut self, addr: &Addr) {
        if self.station(addr).is_some() {
            self.leave(addr);
            self.killed.insert(addr.id());
        }
    }

    pub(in crate::sim) fn station(&mut self, addr: &Addr) -> Option<&mut Station> {
        self.stations.get_mut(&(addr.gid, addr.qpn)).filter(|station| station.connid == addr.connid)
    }

    /// The queue pair at `addr`, or what a request to it fails with.
    pub(super) fn target(&mut self, addr: &Addr) -> Result<&mut Station, Fault> {
        let is_reused = self.stations.contains_key(&(addr.gid, addr.qpn));
        let fault = if !self.hosts.contains(&addr.gid) {
            Fault::UNREACHABLE
        } else if self.killed.contains(&addr.id()) && !is_reused {
            Fault::UNRESPONSIVE
        } else {
            Fault::NO_QP
        };
        self.station(addr).ok_or(fault)
    }

    /// Address handles belong to the adapter, so a route of any of its queue pairs will do.
    pub(super) fn has_route(&self, host: Gid, to: &Gid) -> bool {
        let mut stations = self.stations.range((host, 0)..=(host, u16::MAX));
        stations.any(|(_, station)| station.has_route(to))
            || self.handles.get(&(host, *to)).is_some_and(|handle| Arc::strong_count(handle) > 1)
    }
}
