//! One seed: random actions, each checked as it ends, and then the final checks.

mod faults;
mod final_checks;
mod messages;
mod nodes;
mod outcomes;
mod rma;
mod stats;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::Range;
use std::sync::mpsc::Receiver;

use efa_rdm::device::AnyQp;
use efa_rdm::device::sim::SimNet;
use efa_rdm::{Backend, Buf, Claim, Domain, Error, Fabric, Msg, Window};
use fastrand::Rng;
use nodes::Node;
use rma::Target;
pub use stats::Stats;

use crate::fault_injector::{self, Loss};
use crate::model::{Model, Op};
use crate::scenario::{LONGEST, MEDIUM, Scenario, pick};

const ACTIONS: usize = 120;
/// What a destination holds at first.
const UNTOUCHED: u8 = 0xee;
/// What a buffer is filled with as soon as it comes back.
const REUSED: u8 = 0xdd;

pub struct Run {
    rng: Rng,
    scenario: Scenario,
    net: SimNet,
    /// Every endpoint that there has been.
    nodes: Vec<Node>,
    live: Vec<usize>,
    hosts: Vec<Domain>,
    /// A domain whose buffers have no descriptor on any endpoint.
    foreign: Domain,
    refuses_registrations: bool,
    has_faults: bool,
    has_fast_paths: bool,
    successors: Vec<AnyQp>,
    losses: Receiver<Loss>,
    model: Model,
    /// Each with the index of its receive.
    claims: Vec<(usize, Claim)>,
    /// By operation.
    targets: BTreeMap<usize, Target>,
    /// By initiator and target.
    counters: BTreeMap<(usize, usize), Window>,
    /// Messages whose sender has been told that they are delivered.
    delivered: Vec<usize>,
    /// Buffers that have come back. They stay registered, so that a late access would show.
    returned: Vec<Buf>,
    /// Which of the network's violations are only a window that was closed under a read.
    excused_violations: Vec<Range<usize>>,
    stats: Stats,
    is_traced: bool,
}

/// Bytes that differ from those of other seeds and offsets.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

impl Run {
    pub fn new(seed: u64, backend: Option<Backend>, has_fast_paths: bool, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut rng, backend);
        let (net, settings) = (SimNet::open(scenario.net.clone()), &scenario.settings);
        let simulated = || Fabric::from_device(net.device(), settings.clone());
        let fabric = || backend.map_or_else(simulated, |_| Fabric::open(settings.clone()).unwrap());
        let mut model = Model::default();
        model.reports_rnr = scenario.reports_rnr;
        Self {
            hosts: (0..scenario.hosts).map(|_| Domain::open(&fabric(), None).unwrap()).collect(),
            foreign: Domain::open(&simulated(), None).unwrap(),
            losses: fault_injector::start(&net, &scenario, rng.fork(), is_traced),
            rng,
            scenario,
            net,
            nodes: Vec::new(),
            live: Vec::new(),
            refuses_registrations: false,
            has_faults: true,
            has_fast_paths,
            successors: Vec::new(),
            model,
            claims: Vec::new(),
            targets: BTreeMap::new(),
            counters: BTreeMap::new(),
            delivered: Vec::new(),
            returned: Vec::new(),
            excused_violations: Vec::new(),
            stats: Stats::default(),
            is_traced,
        }
    }

    /// Panics at the first thing that is wrong.
    pub fn play(mut self) -> Stats {
        self.trace(format_args!("fast paths: {}, {:?}", self.has_fast_paths, self.scenario));
        (0..self.scenario.endpoints).for_each(|index| _ = self.join(index % self.hosts.len()));
        (0..ACTIONS).for_each(|_| self.act());
        self.finish();
        self.stats
    }

    fn act(&mut self) {
        let at = self.any_live();
        match self.rng.u8(..100) {
            0..24 => self.send(at),
            24..40 => self.recv(at),
            40..42 => self.recv_multi(at),
            42..46 => self.peek(at),
            46..49 => self.use_claim(),
            49..52 => self.cancel_recent(),
            52..60 => self.write(at),
            60..65 => self.read(at),
            65..71 => self.atomic(at),
            71..80 => self.inject_fault(at),
            80..88 => (0..self.rng.u8(..10)).for_each(|_| self.poll(at)),
            _ => (0..self.rng.u8(..6)).for_each(|_| self.round()),
        }
    }

    fn trace(&self, line: Arguments<'_>) {
        if self.is_traced {
            println!("{:>10.1?} {line}", self.net.now());
        }
    }

    /// One that is at an edge between subprotocols, as often as not.
    fn any_len(&mut self) -> usize {
        let sizes = [0..2, 0..97, 0..180, 175..260, 260..MEDIUM, MEDIUM - 1..MEDIUM + 2];
        let range =
            if self.rng.u8(..4) == 0 { MEDIUM..LONGEST } else { pick(&mut self.rng, sizes) };
        self.rng.usize(range.start * self.scenario.scale..range.end * self.scenario.scale)
    }

    /// One to four adjoining ranges, some perhaps empty.
    fn cuts(&mut self, len: usize) -> Vec<Range<usize>> {
        let mut cuts = vec![0, len];
        cuts.extend((0..self.rng.u8(..7).saturating_sub(3)).map(|_| self.rng.usize(..=len)));
        cuts.sort_unstable();
        cuts.windows(2).map(|cut| cut[0]..cut[1]).collect()
    }

    /// Only the endpoints' own registrations are to fail.
    fn with_registration_allowed<T>(&self, register: impl FnOnce() -> T) -> T {
        self.net.refuse_registrations(false);
        let registered = register();
        self.net.refuse_registrations(self.refuses_registrations);
        registered
    }

    /// `bytes` in buffers that are not neighbours in memory, with and without descriptors.
    fn scatter(&mut self, at: usize, bytes: &[u8]) -> Vec<Buf> {
        let cuts = self.cuts(bytes.len()).into_iter();
        cuts.map(|cut| {
            let domain = if self.rng.u8(..3) == 0 { &self.foreign } else { self.domain(at) };
            self.with_registration_allowed(|| Buf::copy_of(domain, &bytes[cut]).unwrap())
        })
        .collect()
    }

    /// What all operations have.
    fn draft(&mut self, from: usize) -> Op {
        let (to, len, index) = (self.any_peer(from), self.any_len(), self.model.ops.len() as u64);
        Op {
            from,
            to,
            len,
            // An immediate has no room for the wide one.
            data: pick(&mut self.rng, [None, Some(index), Some(index), Some(index | 1 << 40)]),
            is_inject: len <= self.ep(from).inject_size() && self.rng.bool(),
            is_delivery_complete: self.rng.u8(..3) == 0,
            earlier: self.model.way(from, to).bits,
            ..Op::default()
        }
    }

    /// Lets `post` start `op`, with its context, and records it unless it must wait.
    fn start(
        &mut self,
        op: Op,
        post: impl FnOnce(&mut efa_rdm::Ep, Msg, u64) -> Result<(), Error>,
    ) -> bool {
        let (index, mut msg) = (self.model.ops.len(), Msg::to(self.name(op.from, op.to)));
        (msg.tag, msg.data) = (op.tag, op.data);
        msg = if op.is_delivery_complete { msg.delivery_complete() } else { msg };
        msg = if self.rng.u8(..4) == 0 { msg.more() } else { msg };
        let is_accepted = is_accepted(post(self.ep(op.from), msg, index as u64 + 1));
        if is_accepted {
            self.trace(format_args!("op {index}: {op:?}"));
            self.model.ops.push(op);
        }
        is_accepted
    }
}

/// A call may fail only because a queue is full.
fn is_accepted(result: Result<(), impl Into<Error>>) -> bool {
    let result = result.map_err(Into::into);
    assert!(matches!(result, Ok(()) | Err(Error::Again)), "{result:?}");
    result.is_ok()
}
