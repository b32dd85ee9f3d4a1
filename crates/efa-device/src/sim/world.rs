//! The [`World`]: all the state of a simulated network, and the passing of time in it.
//!
//! Every collection is ordered and every choice comes from one generator, so that a run repeats.

mod delivery;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::qp_state::{Cqe, QpState};
use super::regions::Regions;
use super::request::WorkRequest;
use super::{SimAttr, Verdict};
use crate::{Access, Addr, Fault, Gid, QpAttr};

/// How long an adapter tries to reach one that is cut off.
const ADAPTER_TIMEOUT: Duration = Duration::from_millis(50);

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

/// The link of one adapter.
#[derive(Default)]
pub(super) struct Link {
    pub(super) is_cut_off: bool,
    /// 0 if there is no limit.
    pub(super) bytes_per_second: u64,
    free_at: Duration,
}

#[derive(Default)]
pub(super) struct World {
    pub(super) attr: SimAttr,
    pub(super) hosts: BTreeSet<Gid>,
    /// The address handles, by owner and destination. One is in use while it has a second
    /// reference.
    handles: BTreeMap<(Gid, Gid), Arc<()>>,
    pub(super) links: BTreeMap<Gid, Link>,
    pub(super) regions: Regions,
    pub(super) filter: Option<Filter>,
    pub(super) violations: Vec<String>,
    /// How far each poll moves the clock.
    pub(super) tick: Duration,
    clock: Clock,
    random: fastrand::Rng,
    qps: BTreeMap<(Gid, u16), QpState>,
    killed: BTreeSet<(Gid, u16, u32)>,
    /// What is in flight, by time of arrival and then by the order in which it was sent.
    in_flight: BTreeMap<(Duration, u64), InFlight>,
    next_sequence: u64,
}

impl World {
    pub(super) fn new(attr: SimAttr, clock: Clock) -> Self {
        let (random, tick) = (fastrand::Rng::with_seed(attr.seed), Duration::from_micros(1));
        Self { attr, tick, clock, random, ..Self::default() }
    }

    /// Gives a queue pair the host's lowest free number, so that numbers are reused at once.
    pub(super) fn add_qp(&mut self, gid: Gid, attr: &QpAttr) -> Option<Addr> {
        let qpn = (0..=u16::MAX).find(|&qpn| !self.qps.contains_key(&(gid, qpn)))?;
        let connid = self.random.u32(1..1 << 31);
        let receives = attr.rx_depth.min(self.attr.rx_depth).max(1);
        self.qps.insert((gid, qpn), QpState::new(connid, receives, attr.rnr_retry));
        Some(Addr { gid, qpn, connid, host: 0 })
    }

    /// Ends a queue pair and its requests. A packet that needs no more of its memory may already
    /// be on the wire, so half of those still arrive.
    pub(super) fn remove_qp(&mut self, addr: &Addr) {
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

    pub(super) fn kill(&mut self, addr: &Addr) {
        if self.qp_state(addr).is_some() {
            self.remove_qp(addr);
            self.killed.insert(addr.id());
        }
    }

    pub(super) fn qp_state(&mut self, addr: &Addr) -> Option<&mut QpState> {
        self.qps.get_mut(&(addr.gid, addr.qpn)).filter(|qp_state| qp_state.connid == addr.connid)
    }

    /// Returns the queue pair at `addr`, or the fault with which a request to it fails.
    fn target(&mut self, addr: &Addr) -> Result<&mut QpState, Fault> {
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

    /// Returns the address handle of the adapter `host` for `to`. All its queue pairs share it.
    pub(super) fn addr_handle(&mut self, host: Gid, to: Gid) -> Arc<()> {
        self.handles.entry((host, to)).or_default().clone()
    }

    pub(super) fn is_idle(&self) -> bool {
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
                None | Some(Ok(())) if self.is_cut_off(&request) => {
                    let result = Some(Err(Fault::UNRESPONSIVE));
                    self.schedule(ADAPTER_TIMEOUT, InFlight { request, result });
                }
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

    fn is_cut_off(&self, WorkRequest { from, to, .. }: &WorkRequest) -> bool {
        [from, to].iter().any(|end| self.links.get(&end.gid).is_some_and(|link| link.is_cut_off))
    }

    /// Returns how long it takes until `request` has left its adapter.
    fn serialize(&mut self, request: &WorkRequest) -> Duration {
        let link = self.links.get_mut(&request.from.gid).filter(|it| it.bytes_per_second > 0);
        let (Some(link), now) = (link, self.clock.now()) else { return Duration::ZERO };
        let len = request.op.local().map_or(0, |local| local.size());
        let time = Duration::from_secs_f64(f64::from(len) / link.bytes_per_second as f64);
        link.free_at = link.free_at.max(now) + time;
        link.free_at - now
    }

    pub(super) fn injects_queue_full(&mut self) -> bool {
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
            let delay = self.random_delay() + self.serialize(&request);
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
        self.next_sequence += 1;
        self.in_flight.insert((self.clock.now().saturating_add(delay), self.next_sequence), flight);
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
