//! The requests of one queue pair between their doorbell and their CQE, and the order they go in.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Weak;
use std::time::{Duration, Instant};

use super::Progress;
use super::transfer::{Outcome, Source};
use crate::client::Client;
use crate::cqe::Status;
use crate::wqe::{OP_SEND, Wqe};

pub struct Request {
    pub wqe: Wqe,
    /// How many bytes of an RDMA request have been moved.
    pub moved: u64,
    /// The target's connection, once the request has reached it.
    pub connection: Option<Weak<()>>,
}

/// A request that has ended, with its error if it has one.
pub type Finished = (Wqe, Option<Status>);

enum Delayed {
    Request(Request),
    Completion(Finished),
}

#[derive(Default)]
pub struct Backlog {
    ready: VecDeque<Request>,
    /// Requests that wait for a receive, by address handle and queue pair.
    waiting: BTreeMap<(u16, u16), VecDeque<Request>>,
    /// What later requests and completions may overtake, with the time at which it goes on.
    delayed: Vec<(Instant, Delayed)>,
}

impl Request {
    pub fn new(wqe: Wqe) -> Self {
        Self { wqe, moved: 0, connection: None }
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty() && self.delayed.is_empty()
    }

    pub fn push(&mut self, request: Request, client: &Client) {
        match due_time(client) {
            Some(due) => self.delayed.push((due, Delayed::Request(request))),
            None => self.ready.push_back(request),
        }
    }

    /// Ends every request.
    pub fn flush(&mut self) -> impl Iterator<Item = Finished> + use<> {
        let Self { ready, waiting, delayed } = std::mem::take(self);
        let requests = waiting.into_values().flatten().chain(ready).map(Delayed::Request);
        requests.chain(delayed.into_iter().map(|(_, it)| it)).map(|it| match it {
            Delayed::Request(request) => (request.wqe, Some(Status::FLUSHED)),
            Delayed::Completion(finished) => finished,
        })
    }

    /// Lets `attempt` work on the requests in turn. Returns those whose CQE is due.
    pub fn serve(
        &mut self,
        now: Instant,
        source: &Source,
        mut attempt: impl FnMut(&mut Request) -> Outcome,
    ) -> (Progress, Vec<Finished>) {
        let mut finished = self.take_due(now);
        let mut has_moved = !finished.is_empty();
        let mut step = |request: &mut Request| {
            let outcome = attempt(request);
            has_moved |= outcome != Outcome::NoReceive;
            if let Outcome::Finished(status) = outcome {
                let ended = (request.wqe, status);
                match due_time(&source.client) {
                    Some(due) => self.delayed.push((due, Delayed::Completion(ended))),
                    None => finished.push(ended),
                }
            }
            outcome
        };
        self.waiting.retain(|_, line| {
            while line.pop_front_if(|it| matches!(step(it), Outcome::Finished(_))).is_some() {}
            !line.is_empty()
        });
        while let Some(mut request) = self.ready.pop_front() {
            let (wqe, (ahn, qpn, _)) = (request.wqe, request.wqe.dest());
            let needs_receive = wqe.op_type() == OP_SEND
                || wqe.imm().is_some() && !source.attr.unsolicited_write_recv;
            // Going ahead of those that wait for a receive could starve them.
            let is_behind = needs_receive && self.waiting.contains_key(&(ahn, qpn));
            match if is_behind { Outcome::NoReceive } else { step(&mut request) } {
                Outcome::Finished(_) => {}
                Outcome::NoReceive => {
                    self.waiting.entry((ahn, qpn)).or_default().push_back(request)
                }
                Outcome::Unfinished => {
                    self.ready.push_front(request);
                    break;
                }
            }
        }
        let idle = if self.delayed.is_empty() { Progress::None } else { Progress::Delayed };
        (if has_moved { Progress::Moved } else { idle }, finished)
    }

    /// Makes the requests that are due ready, and returns the completions that are.
    fn take_due(&mut self, now: Instant) -> Vec<Finished> {
        self.delayed.sort_by_key(|&(due, _)| due);
        let (count, mut finished) = (self.delayed.partition_point(|it| it.0 <= now), Vec::new());
        for (_, delayed) in self.delayed.drain(..count) {
            match delayed {
                Delayed::Request(request) => self.ready.push_back(request),
                Delayed::Completion(ended) => finished.push(ended),
            }
        }
        finished
    }
}

/// With `--reorder`, most things wait briefly, and a few for long enough that replies overtake.
fn due_time(client: &Client) -> Option<Instant> {
    client.attr.reorder?;
    let longest = if client.chance(1.0 / 16.0) { 1_000_000 } else { 30_000 };
    Some(Instant::now() + Duration::from_nanos(client.dice.borrow_mut().u64(..longest)))
}
