//! The end of a run: all that is owed must come, and then nothing may be left.

use std::time::{Duration, Instant};

use efa_rdm::Usage;
use efa_rdm::device::QpAttr;

use super::{REUSED, Run};
use crate::fault_injector;
use crate::model::Wanted;

/// Each takes at least 10 virtual microseconds.
const MAX_ROUNDS: usize = 20_000;
/// The deadline on a device with a real clock.
const MAX_TIME: Duration = Duration::from_secs(60);

impl Run {
    pub(super) fn finish(&mut self) {
        self.trace(format_args!("the final checks"));
        self.run_until_done(|run| {
            run.receive_all();
            run.unfinished()
        });
        self.end_faults();
        self.run_until_done(|run| {
            run.receive_all();
            run.unfinished().or_else(|| run.missing_result())
        });
        (0..self.model.recvs.len()).for_each(|recv| self.cancel(recv));
        self.run_until_done(|run| {
            run.receive_all();
            let mut recvs = run.model.recvs.iter().enumerate();
            let open = recvs.find(|(_, recv)| recv.is_open && run.live.contains(&recv.at));
            open.map(|(index, _)| Missing::Recv(index)).or_else(|| run.unfinished())
        });
        self.check_history();
        for at in self.live.clone() {
            let Usage { posted, bad_packets, .. } = self.ep(at).usage();
            assert!(
                posted == 0 && (bad_packets == 0 || !self.stats.had_no_faults()),
                "{at} has receives left, or has dropped packets"
            );
        }
        self.live.clone().into_iter().for_each(|at| self.leave(at));
        self.check_memory();
    }

    /// Every pair that lives must work again.
    fn end_faults(&mut self) {
        self.trace(format_args!("the faults end"));
        fault_injector::stop(&self.net);
        self.has_faults = false;
        // Whoever takes the number of a queue pair proves that it has died.
        for node in self.nodes.iter().filter(|_| self.scenario.settings.backend.is_none()) {
            self.successors
                .push(self.hosts[node.host].device().qp_open(&QpAttr::default()).unwrap());
        }
        // An endpoint that has dropped a peer's operation tells it so at its next probe.
        let told = self.net.now() + 6 * self.scenario.settings.probe_interval;
        while self.net.now() < told {
            self.round();
        }
        let live = self.live.clone();
        for (&from, &to) in live.iter().flat_map(|from| live.iter().map(move |to| (from, to))) {
            if self.model.is_broken(from, to) {
                self.send_after_faults(from, to);
            }
        }
    }

    /// Lets time pass until nothing is missing.
    fn run_until_done(&mut self, mut find_missing: impl FnMut(&mut Self) -> Option<Missing>) {
        let (start, mut rounds) = (Instant::now(), 0..MAX_ROUNDS);
        while let Some(missing) = find_missing(self) {
            let is_simulated = self.scenario.settings.backend.is_none();
            let is_late =
                if is_simulated { rounds.next().is_none() } else { start.elapsed() > MAX_TIME };
            assert!(!is_late, "it hangs: {}", self.describe(missing));
            self.round();
        }
    }

    fn receive_all(&mut self) {
        for place in 0..self.live.len() {
            let at = self.live[place];
            for tag in [None, Some(0)] {
                let anything = Wanted { tag, ignore: u64::MAX, from: None };
                while self.ep(at).usage().unexpected > 0 && self.claim(at, anything) {}
            }
        }
        while !self.claims.is_empty() {
            self.use_claim();
        }
    }

    fn unfinished(&mut self) -> Option<Missing> {
        let mut is_probing = false;
        let busy = (0..self.live.len()).find(|&place| {
            let Usage { txes, rxes, pkes, requests, backlog, reordered, .. } =
                self.ep(self.live[place]).usage();
            // Messages behind a gap are kept for a silent peer, which is probed.
            let waits = self.has_faults && reordered > 0;
            is_probing |= waits;
            txes + rxes + if waits { 0 } else { pkes + requests + backlog } > 0
        });
        let busy = busy.map(|place| Missing::Idleness(self.live[place]));
        busy.or_else(|| (!is_probing && !self.net.is_quiet()).then_some(Missing::Quiet))
    }

    fn missing_result(&self) -> Option<Missing> {
        self.model.ops.iter().enumerate().find_map(|(index, op)| {
            let is_announced = op.is_noticed || op.data.is_none();
            if op.outcome.is_none() && !op.is_inject && self.live.contains(&op.from) {
                Some(Missing::Completion(index))
            } else if self.model.is_owed(index) && !(is_announced && self.has_taken_effect(index)) {
                Some(Missing::Effect(index))
            } else {
                None
            }
        })
    }

    fn describe(&mut self, missing: Missing) -> String {
        match missing {
            Missing::Quiet => "packets never cease".to_owned(),
            Missing::Idleness(at) => format!("{at} has {:?}", self.ep(at).usage()),
            Missing::Recv(recv) => format!("recv {recv} is open: {:?}", self.model.recvs[recv]),
            Missing::Completion(op) => format!("op {op} is open: {:?}", self.model.ops[op]),
            Missing::Effect(op) => format!("op {op} has no effect: {:?}", self.model.ops[op]),
        }
    }

    fn check_history(&self) {
        self.model.check_order();
        self.model.check_aborts();
        (0..self.model.ops.len()).for_each(|index| self.check_traces(index));
        for take in &self.model.takes {
            let op = &self.model.ops[take.op];
            let late = (take.counter ^ self.counter(take.op)) & op.earlier;
            assert!(late == 0, "{take:?} overtook an atomic");
        }
    }

    fn check_memory(&mut self) {
        let is_untouched =
            |bytes: &[u8]| bytes.iter().fold(0, |all, byte| all | byte ^ REUSED) == 0;
        assert!(
            self.returned.iter().all(|buf| is_untouched(buf)),
            "a buffer changed after its end"
        );
        for (index, violation) in self.net.violations().iter().enumerate() {
            assert!(
                self.excused_violations.iter().any(|range| range.contains(&index)),
                "{violation}"
            );
        }
        (self.returned, self.targets, self.counters, self.successors) = Default::default();
        assert_eq!(self.net.registered_bytes(), 0, "a registration has leaked");
    }
}

#[derive(Clone, Copy)]
enum Missing {
    Quiet,
    Idleness(usize),
    Recv(usize),
    Completion(usize),
    Effect(usize),
}
