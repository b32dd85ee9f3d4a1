//! In the steady state a small message over shared memory allocates nothing.

use std::time::{Duration, Instant};

use efa_rdm::*;

const SENDER: usize = 0;
const RECEIVER: usize = 1;
/// How many messages are under way at once.
const BATCH: usize = 8;

/// Two endpoints, polled directly or through a queue.
trait Pair {
    fn ep(&mut self, index: usize) -> &mut Ep;
    fn poll(&mut self) -> Option<Completion>;
}

impl Pair for [Ep; 2] {
    fn ep(&mut self, index: usize) -> &mut Ep {
        &mut self[index]
    }

    fn poll(&mut self) -> Option<Completion> {
        self.iter_mut().find_map(Ep::poll)
    }
}

impl Pair for (Cq<Ep>, [Binding; 2]) {
    fn ep(&mut self, index: usize) -> &mut Ep {
        self.0.endpoint(self.1[index]).unwrap()
    }

    fn poll(&mut self) -> Option<Completion> {
        self.0.poll()
    }
}

fn endpoints() -> [Ep; 2] {
    let settings = Settings::default().backend(Backend::Shm);
    let av = Av::open(&Domain::open(&Fabric::open(settings).unwrap(), None).unwrap());
    let eps = [(); 2].map(|()| Ep::open(&av, &EpAttr::default()).unwrap());
    eps.iter().for_each(|ep| _ = av.insert(ep.addr()).unwrap());
    eps
}

#[derive(Clone, Copy, Debug)]
struct Case {
    injects: bool,
    is_expected: bool,
    iovs: usize,
}

struct Traffic<P> {
    pair: P,
    case: Case,
    spare: Vec<Payload>,
    deadline: Instant,
}

impl<P: Pair> Traffic<P> {
    fn new(mut pair: P, case: Case) -> Self {
        let buf = |domain: &Domain, len| Buf::new(domain, len).unwrap();
        let domain = pair.ep(SENDER).av().domain();
        let spare = (0..2 * BATCH).map(|_| match case.iovs {
            1 => Payload::Buf(buf(domain, 32)),
            count => Payload::Bufs((0..count).map(|_| buf(domain, 32 / count)).collect()),
        });
        let (spare, deadline) = (spare.collect(), Instant::now() + Duration::from_secs(60));
        Self { pair, case, spare, deadline }
    }

    fn poll(&mut self) {
        assert!(Instant::now() < self.deadline, "it hangs");
        if let Some(done) = self.pair.poll() {
            assert!(done.result.is_ok() && (!done.is_recv() || done.len == 32));
            self.spare.push(done.payload);
        }
    }

    fn send(&mut self, tag: u64) {
        let msg = Msg::to(FiAddr(RECEIVER as u64)).tag(tag);
        if self.case.injects {
            while let Err(error) = self.pair.ep(SENDER).inject(&[7; 32], msg) {
                assert!(matches!(error, Error::Again));
                self.poll();
            }
            return;
        }
        match self.spare.pop() {
            Some(Payload::Buf(buf)) => self.pair.ep(SENDER).send(buf, msg, 0).unwrap(),
            Some(Payload::Bufs(bufs)) => self.pair.ep(SENDER).send(bufs, msg, 0).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    fn recv(&mut self, tag: u64) {
        let (ep, wanted) = (self.pair.ep(RECEIVER), Match::tag(tag));
        match self.spare.pop() {
            Some(Payload::Buf(buf)) => ep.recv(buf, wanted, 0).unwrap(),
            Some(Payload::Bufs(bufs)) => ep.recv(bufs, wanted, 0).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    fn round(&mut self, round: u64) {
        let tags = round..round + BATCH as u64;
        if self.case.is_expected {
            tags.clone().for_each(|tag| self.recv(tag));
            tags.for_each(|tag| self.send(tag));
        } else {
            tags.clone().for_each(|tag| self.send(tag));
            while self.pair.ep(RECEIVER).usage().unexpected < BATCH {
                self.poll();
            }
            tags.for_each(|tag| self.recv(tag));
        }
        while self.spare.len() < 2 * BATCH {
            self.poll();
        }
    }
}

fn check<P: Pair>(open: impl Fn() -> P) {
    for (injects, is_expected) in [(false, false), (false, true), (true, false), (true, true)] {
        for iovs in [1, 4] {
            let case = Case { injects, is_expected, iovs };
            let mut traffic = Traffic::new(open(), case);
            let mut count = |rounds| {
                let run = || (0..rounds).for_each(|round| traffic.round(round));
                allocation_counter::measure(run).count_total
            };
            assert!(count(200) > 0, "first contact allocates, so the counter should have moved");
            assert_eq!(count(1000), 0, "{case:?}");
        }
    }
}

#[test]
fn polling_endpoints_allocates_nothing() {
    check(endpoints);
}

#[test]
fn polling_a_queue_allocates_nothing() {
    check(|| {
        let mut cq = Cq::open();
        let bindings = endpoints().map(|ep| cq.bind(ep, Side::Both));
        (cq, bindings)
    });
}
