//! All the state of a simulated network, and the passing of time in it.
//!
//! Every collection is ordered and every choice comes from one generator, so that a run repeats.

mod delivery;
mod stations;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::regions::Regions;
use super::request::Request;
use super::station::{Report, Station};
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

/// A request on its way out, or, once it has a result, on its way back.
struct Flight {
    request: Request,
    result: Option<Result<(), Fault>>,
}

pub(super) struct World {
    pub(super) attr: SimAttr,
    pub(super) hosts: BTreeSet<Gid>,
    /// Of one adapter for another. Each is held while there is a second reference to it.
    pub(super) handles: BTreeMap<(Gid, Gid), Arc<()>>,
    pub(super) regions: Regions,
    pub(super) filter: Option<Filter>,
    pub(super) violations: Vec<String>,
    /// How far each poll moves the clock.
    pub(super) tick: Duration,
    clock: Clock,
    random: fastrand::Rng,
    stations: BTreeMap<(Gid, u16), Station>,
    killed: BTreeSet<(Gid, u16, u32)>,
    /// By time of arrival, and then by order of departure.
    flights: BTreeMap<(Duration, u64), Flight>,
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
            stations: BTreeMap::new(),
            killed: BTreeSet::new(),
            flights: BTreeMap::new(),
            departures: 0,
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.flights.is_empty()
            && self.stations.values().all(|s| s.unflushed.is_empty() && s.reports.is_empty())
    }

    pub(super) fn tick(&mut self) {
        self.advance(self.tick);
    }

    pub(super) fn advance(&mut self, time: Duration) {
        let end = self.clock.now().saturating_add(time);
        while let Some(first) = self.flights.first_entry().filter(|first| first.key().0 <= end) {
            let ((due, _), Flight { request, result }) = first.remove_entry();
            self.clock.set(due);
            match result {
                None => self.deliver(request),
                Some(result) => {
                    if let Some(sender) = self.station(&request.from) {
                        sender.reports.push_back(Report::Completed(request, result));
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
    pub(super) fn post(&mut self, mut request: Request) {
        if self.station(&request.from).is_none() {
            return;
        }
        request.snapshot = self.load_source(&request);
        self.count_user(&request, 1);
        if let Some(sender) = self.station(&request.from) {
            sender.unflushed.push(request);
        }
    }

    pub(super) fn flush(&mut self, addr: &Addr) {
        let Some(sender) = self.station(addr) else { return };
        for request in std::mem::take(&mut sender.unflushed) {
            let delay = self.random_delay();
            self.schedule(delay, Flight { request, result: None });
        }
        self.advance(Duration::ZERO);
    }

    pub(super) fn next_report(&mut self, addr: &Addr) -> Option<Report> {
        let mut report = self.station(addr)?.next_report()?;
        if let Report::Completed(request, _) = &mut report {
            self.check_source(request);
            self.count_user(request, -1);
        }
        Some(report)
    }

    fn random_delay(&mut self) -> Duration {
        Duration::from_nanos(self.random.u64(..=nanos(self.attr.max_delay)))
    }

    fn schedule(&mut self, delay: Duration, flight: Flight) {
        self.departures += 1;
        self.flights.insert((self.clock.now().saturating_add(delay), self.departures), flight);
    }

    fn count_user(&mut self, request: &Request, change: isize) {
        if let Some(local) = request.work.local() {
            self.regions.count_users(local.lkey(), change);
        }
    }

    fn load_source(&self, request: &Request) -> Option<Vec<u8>> {
        let source = self.regions.local(&request.from.gid, request.work.source()?, Access::empty());
        Some(source.ok()?.load())
    }

    /// Records, once, that the source of `request` is not what it was at the post.
    fn check_source(&mut self, request: &mut Request) {
        if let Some(now) = self.load_source(request)
            && request.snapshot.take_if(|then| *then != now).is_some()
        {
            let Request { from, to, token, .. } = request;
            self.violations.push(format!(
                "the source of request {token} from {from} to {to} changed before its completion"
            ));
        }
    }
}
