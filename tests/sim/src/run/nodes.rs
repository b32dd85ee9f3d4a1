//! Endpoints: their coming and going, and their names for each other.

use std::mem::ManuallyDrop;
use std::time::Duration;

use efa_rdm::internal::fast_path_counts;
use efa_rdm::{Addr, Av, Domain, Endpoint, Ep, EventQueue, FiAddr};

use super::Run;
use super::stats::Count;

pub const MIN_MULTI_RECV: usize = 300;

pub struct Node {
    /// Not dropped by a panic, after which closing could hang or panic again.
    ep: Option<ManuallyDrop<Ep>>,
    pub eq: EventQueue,
    pub addr: Addr,
    pub host: usize,
}

impl Run {
    /// A new endpoint, which knows nobody. It takes the queue pair number of one that has gone.
    pub(super) fn join(&mut self, host: usize) -> usize {
        let mut attr = self.scenario.ep_attr(&mut self.rng);
        attr.no_fast_paths = !self.has_fast_paths;
        let (mut ep, eq) =
            (Ep::open(&Av::open(&self.hosts[host]), &attr).unwrap(), EventQueue::open());
        ep.bind_eq(&eq, 0);
        ep.set_min_multi_recv(MIN_MULTI_RECV);
        let (at, addr) = (self.nodes.len(), ep.addr());
        self.trace(format_args!("{at} joins as {addr}: {attr:?}"));
        self.nodes.push(Node { ep: Some(ManuallyDrop::new(ep)), eq, addr, host });
        self.live.push(at);
        at
    }

    pub(super) fn depart(&mut self, at: usize, is_killed: bool) {
        self.trace(format_args!("{at} {}", if is_killed { "is killed" } else { "closes" }));
        self.stats.count(Count::Departures);
        self.model.gone.insert(at);
        self.claims.retain(|(recv, _)| self.model.recvs[*recv].at != at);
        if is_killed {
            self.net.kill(&self.nodes[at].addr);
        }
        self.leave(at);
        self.check_events(at);
    }

    pub(super) fn leave(&mut self, at: usize) {
        self.live.retain(|&other| other != at);
        let raw = self.ep(at).as_raw();
        let (traffic, fast_paths) = (raw.traffic(), fast_path_counts(raw));
        self.stats.mix(format_args!("{traffic:?}"));
        self.stats.add_fast_paths(fast_paths);
        // Nobody else polls while it lingers.
        self.net.set_tick(Duration::from_millis(50));
        drop(self.nodes[at].ep.take().map(ManuallyDrop::into_inner));
        self.net.set_tick(Duration::from_micros(1));
    }

    pub(super) fn ep(&mut self, at: usize) -> &mut Ep {
        self.nodes[at].ep.as_mut().expect("it is alive")
    }

    pub(super) fn domain(&self, at: usize) -> &Domain {
        &self.hosts[self.nodes[at].host]
    }

    pub(super) fn any_live(&mut self) -> usize {
        self.live[self.rng.usize(..self.live.len())]
    }

    /// Mostly a neighbour, so that pairs are busy; sometimes one that has gone, or `at` itself.
    pub(super) fn any_peer(&mut self, at: usize) -> usize {
        let place = self.live.iter().position(|&other| other == at).unwrap_or(0);
        match self.rng.u8(..10) {
            0 => self.rng.usize(..self.nodes.len()),
            1..4 => self.any_live(),
            _ => self.live[(place ^ 1) % self.live.len()],
        }
    }

    /// Inserts `peer`, if need be. The completions so far are checked by the names that they had.
    pub(super) fn name(&mut self, at: usize, peer: usize) -> FiAddr {
        self.known_as(at, peer).unwrap_or_else(|| {
            self.poll(at);
            let addr = self.nodes[peer].addr;
            self.ep(at).av().insert(addr).unwrap()
        })
    }

    pub(super) fn known_as(&mut self, at: usize, peer: usize) -> Option<FiAddr> {
        let addr = self.nodes[peer].addr;
        self.ep(at).av().find(&addr)
    }

    pub(super) fn node_at(&self, addr: &Addr) -> usize {
        let found = self.nodes.iter().position(|node| node.addr.id() == addr.id());
        found.unwrap_or_else(|| panic!("nobody has the address {addr}"))
    }
}
