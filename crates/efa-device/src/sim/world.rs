//! All the state of a simulated network, and the passing of time in it.
//!
//! Every collection is ordered and every choice comes from one generator, so that a run repeats.

mod delivery;
mod qps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::qp_state::{Cqe, QpState};
use super::regions::Regions;
use super::request::WorkRequest;
use super::{SimAttr, Verdict};
use crate::{Access, Addr, Fault, Gid};

type Filter = Box<dyn FnMut(&Addr, &Addr, &[u8]) -> Verdict + Send>;

/// The virtual time in nanoseconds. It is read without the world's lock.
#[derive(Clone, Default)]
pub(super) struct Clock(Arc<AtomicU64>);

impl Clock {
    pub(super) fn now(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }

    fn set(&self, time: Duration) {
        self.0.store(nanos(time), Relaxed);
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A request on its way to the target or, once it has a result, its acknowledgement on the way
/// back.
struct InFlight {
    request: WorkRequest,
    result: Option<Result<(), Fault>>,
}

pub(super) struct World {
    pub(super) attr: SimAttr,
    pub(super) hosts: BTreeSet<Gid>,
    /// The address handles, by owner and destination. One is in use while it has a second
    /// reference.
    pub(super) handles: BTreeMap<(Gid, Gid), Arc<()>>,
    pub(super) regions: Regions,
    pub(super) filter: Option<Filter>,
    pub(super) violations: Vec<String>,
    /// How far each poll moves the clock.
    pub(super) tick: Duration,
    clock: Clock,
    random: fastrand::Rng,
    qps: BTreeMap<(Gid, u16), QpState>,
    killed: BTreeSet<(Gid, u16, u32)>,
    /// What is in flight, by time of arrival and then by order of departure.
    in_flight: BTreeMap<(Duration, u64), InFlight>,
    departures: u64,
}

impl World {
    pub(super) fn new(attr: SimAttr, clock: Clock) -> Self {
        Self {
            random: fastrand::Rng::with_seed(attr.seed),
            attr,
            hosts: BTreeSet::new(),
            handles: BTreeMap::new(),
            regions: Regions::default(),
            filter: None,
            violations: Vec::new(),
            tick: Duration::from_micros(1),
            clock,
            qps: BTreeMap::new(),
            killed: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            departures: 0,
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.in_flight.is_empty()
            && self.qps.values().all(|s| s.unflushed.is_empty() && s.cq.is_empty())
    }

    pub(super) fn tick(&mut self) {
        self.advance(self.tick);
    }

    pub(super) fn advance(&mut self, time: Duration) {
        let end = self.clock.now().saturating_add(time);
        while let Some(first) = self.in_flight.first_entry().filter(|first| first.key().0 <= end) {
            let ((due, _), InFlight { request, result }) = first.remove_entry();
            self.clock.set(due);
            match result {
                None => self.deliver(request),
                Some(result) => {
                    if let Some(sender) = self.qp_state(&request.from) {
                        sender.cq.push_back(Cqe::Completed(request, result));
                    }
                }
            }
        }
        self.clock.set(end);
    }

    pub(super) fn refuses_post(&mut self) -> bool {
        self.random.f64() < self.attr.refusal_rate
    }

    /// Holds a request until its queue pair is flushed.
    pub(super) fn post(&mut self, mut request: WorkRequest) {
        if self.qp_state(&request.from).is_none() {
            return;
        }
        request.snapshot = self.load_source(&request);
        self.count_user(&request, 1);
        if let Some(sender) = self.qp_state(&request.from) {
            sender.unflushed.push(request);
        }
    }

    pub(super) fn flush(&mut self, addr: &Addr) {
        let Some(sender) = self.qp_state(addr) else { return };
        for request in std::mem::take(&mut sender.unflushed) {
            let delay = self.random_delay();
            self.schedule(delay, InFlight { request, result: None });
        }
        self.advance(Duration::ZERO);
    }

    pub(super) fn next_cqe(&mut self, addr: &Addr) -> Option<Cqe> {
        let mut cqe = self.qp_state(addr)?.next_cqe()?;
        if let Cqe::Completed(request, _) = &mut cqe {
            self.check_source(request);
            self.count_user(request, -1);
        }
        Some(cqe)
    }

    fn random_delay(&mut self) -> Duration {
        Duration::from_nanos(self.random.u64(..=nanos(self.attr.max_delay)))
    }

    fn schedule(&mut self, delay: Duration, flight: InFlight) {
        self.departures += 1;
        self.in_flight.insert((self.clock.now().saturating_add(delay), self.departures), flight);
    }

    fn count_user(&mut self, request: &WorkRequest, change: isize) {
        if let Some(local) = request.op.local() {
            self.regions.count_users(local.lkey(), change);
        }
    }

    fn load_source(&self, request: &WorkRequest) -> Option<Vec<u8>> {
        let source = self.regions.local(&request.from.gid, request.op.source()?, Access::empty());
        Some(source.ok()?.load())
    }

    /// Records, once, that the source of `request` is not what it was at the post.
    fn check_source(&mut self, request: &mut WorkRequest) {
        if let Some(now) = self.load_source(request)
            && request.snapshot.take_if(|then| *then != now).is_some()
        {
            let WorkRequest { from, to, token, .. } = request;
            self.violations.push(format!(
                "the source of request {token} from {from} to {to} changed before its completion"
            ));
        }
    }
}
