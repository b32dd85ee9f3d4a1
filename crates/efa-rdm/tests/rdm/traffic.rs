//! Seeded random traffic on an unkind network, against the [`Model`].
//!
//! `EFA_TEST_SEEDS=17` replays one seed, and `EFA_TEST_SEEDS=0..5000` runs a range.
//!
//! Who matches whom depends on the order of the messages and the order of the receives, but not on
//! how the two interleave. So the model takes a message as soon as it is sent, and the test waits
//! for arrivals only where timing would show: before a peek or a cancel, and, if receives may be
//! wildcards, before another sender's message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use efa_rdm::*;
use fastrand::Rng;

use crate::model::{Message, Model, Wanted};
use crate::rig::{MEDIUM, Rig, pattern, settings, to, unkind};

const OPERATIONS: usize = 150;
const UNTOUCHED: u8 = 0xee;

/// Runs `test` for each seed, and says which one failed.
pub fn for_each_seed(default: u64, test: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let number = |text: &str| text.trim().parse::<u64>().expect("EFA_TEST_SEEDS is N or N..M");
    let seeds =
        std::env::var("EFA_TEST_SEEDS").map_or(0..default, |text| match text.split_once("..") {
            Some((start, end)) => number(start)..number(end),
            None => number(&text)..number(&text) + 1,
        });
    for seed in seeds {
        assert!(
            std::panic::catch_unwind(|| test(seed)).is_ok(),
            "replay with EFA_TEST_SEEDS={seed}"
        );
    }
}

#[test]
fn random_traffic_agrees_with_the_model() {
    for_each_seed(60, |seed| Run::new(seed, None).play());
}

/// Here a seed repeats the operations, but not their timing.
#[test]
fn random_traffic_over_shared_memory_agrees_with_the_model() {
    for_each_seed(6, |seed| Run::new(seed, Some(Backend::Shm)).play());
}

#[derive(Debug)]
enum Outcome {
    Sent { needs_match: bool },
    Received(Message),
    Canceled,
}

struct Run {
    rng: Rng,
    rig: Rig,
    /// Its buffers have no descriptor on any endpoint.
    foreign: Domain,
    models: Vec<Model>,
    /// The endpoints from this one on are in no address vector.
    known: usize,
    has_wildcards: bool,
    last_sender: Vec<usize>,
    claims: Vec<(usize, Claim, Message)>,
    /// By endpoint and context: the completions that are due.
    due: BTreeMap<(usize, u64), Outcome>,
    /// The messages that have met a receive or been discarded.
    matched: BTreeSet<u64>,
    next_id: u64,
    /// How many times longer than the simulated ones its packets are.
    scale: usize,
}

impl Run {
    fn new(seed: u64, backend: Option<Backend>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let attr = unkind(&mut rng, seed);
        let scale = if backend.is_some() { 64 } else { 1 };
        let mut settings = settings();
        settings.backend = backend;
        settings.tx_size = rng.choice([2, 16, 4096]).unwrap();
        settings.rx_window_size = rng.usize(1..6);
        settings.max_medium_size = rng.choice([0, MEDIUM, MEDIUM]).unwrap() * scale;
        settings.max_timeout = Duration::from_micros(rng.u64(..200));
        settings.min_read_size = rng.choice([0, 2000]).unwrap();
        settings.runt_size = rng.choice([0, 0, 100, 1500]).unwrap();
        let (count, has_wildcards) = (rng.usize(3..=4), rng.bool());
        let known = count - usize::from(has_wildcards && rng.bool());
        let rig = Rig::open_with(count, known, attr, &settings);
        let foreign = Domain::open(&Fabric::from_device(rig.net.device(), settings), None).unwrap();
        Self {
            rng,
            rig,
            foreign,
            models: (0..count).map(|_| Model::default()).collect(),
            known,
            has_wildcards,
            last_sender: vec![0; count],
            claims: Vec::new(),
            due: BTreeMap::new(),
            matched: BTreeSet::new(),
            next_id: 0,
            scale,
        }
    }

    fn play(mut self) {
        (0..OPERATIONS).for_each(|_| self.act());
        self.finish();
    }

    fn act(&mut self) {
        let at = self.rng.usize(..self.known);
        match self.rng.u8(..20) {
            0..9 => self.send(at),
            9..15 => {
                let wanted = self.wanted();
                self.recv(at, wanted);
            }
            15 => self.peek_and_claim(at),
            16 => self.use_claim(),
            17 => {
                let context = self.next_id.saturating_sub(self.rng.u64(..10));
                self.cancel(at, context);
            }
            _ => (0..self.rng.u8(..30)).for_each(|_| self.rig.poll(at)),
        }
        self.check();
    }

    fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn len(&mut self) -> usize {
        let sizes = [0..2, 0..180, 175..260, 260..MEDIUM, MEDIUM - 1..MEDIUM + 2, MEDIUM..4000];
        let range = self.rng.choice(sizes).unwrap();
        self.rng.usize(range.start * self.scale..range.end * self.scale)
    }

    fn tag(&mut self) -> Option<u64> {
        (self.rng.u8(..4) > 0).then(|| self.rng.u64(..4).rotate_right(1))
    }

    fn wanted(&mut self) -> Wanted {
        let from = (!self.has_wildcards || self.rng.bool()).then(|| self.rng.usize(..self.known));
        let ignore = self.rng.choice([0, 0, 1, 1 << 63, u64::MAX]).unwrap();
        Wanted { tag: self.tag(), ignore, from }
    }

    /// One to four buffers, some perhaps empty, that are not neighbours in memory.
    fn scatter(&mut self, at: usize, bytes: &[u8]) -> Vec<Buf> {
        let mut cuts = vec![0, bytes.len()];
        cuts.extend((0..self.rng.u8(..4)).map(|_| self.rng.usize(..=bytes.len())));
        cuts.sort_unstable();
        self.rig.net.refuse_registrations(false);
        let domains = [self.rig.eps[at].av().domain(), &self.foreign];
        let copy =
            |cut: &[usize]| Buf::copy_of(self.rng.choice(domains).unwrap(), &bytes[cut[0]..cut[1]]);
        let bufs = cuts.windows(2).map(copy).collect::<Result<_, _>>().unwrap();
        self.rig.net.refuse_registrations(self.rng.u8(..4) == 0);
        bufs
    }

    fn destination(&mut self, at: usize) -> Vec<Buf> {
        let len = if self.rng.bool() { 4000 * self.scale } else { self.len() };
        self.scatter(at, &vec![UNTOUCHED; len])
    }

    fn send(&mut self, at: usize) {
        let from = self.rng.usize(..self.models.len());
        if self.has_wildcards && std::mem::replace(&mut self.last_sender[at], from) != from {
            self.await_arrivals(at);
        }
        let data = self.rng.bool().then(|| self.rng.u64(..));
        let message = Message { id: self.id(), from, len: self.len(), tag: self.tag(), data };
        let needs_match = self.rng.u8(..3) == 0;
        let mut msg = to(at as u64);
        msg = message.tag.map_or(msg, |tag| msg.tag(tag));
        msg = data.map_or(msg, |data| msg.data(data));
        msg = if needs_match { msg.delivery_complete() } else { msg };
        msg = if self.rng.u8(..4) == 0 { msg.more() } else { msg };

        let bytes = pattern(message.id, message.len);
        let result = if bytes.len() <= self.rig.eps[from].inject_size() && self.rng.bool() {
            self.rig.eps[from].inject(&bytes, msg)
        } else {
            let bufs = self.scatter(from, &bytes);
            self.rig.eps[from].send(bufs, msg, message.id).map_err(Error::from).inspect(|()| {
                self.due.insert((from, message.id), Outcome::Sent { needs_match });
            })
        };
        match result {
            Ok(()) => self.models[at]
                .arrive(message)
                .into_iter()
                .for_each(|context| self.pair(at, context, message)),
            Err(Error::Again) => self.rig.steps(10),
            Err(error) => panic!("{error}"),
        }
    }

    fn pair(&mut self, at: usize, context: u64, message: Message) {
        self.matched.insert(message.id);
        self.due.insert((at, context), Outcome::Received(message));
    }

    fn recv(&mut self, at: usize, wanted: Wanted) {
        let (context, bufs) = (self.id(), self.destination(at));
        self.rig.eps[at].recv(bufs, wanted.to_match(), context).unwrap();
        match self.models[at].take(wanted) {
            Some(message) => self.pair(at, context, message),
            None => self.models[at].posted.push((context, wanted)),
        }
    }

    /// Each arrival takes a posted receive or adds an unexpected message, so the counts tell.
    fn await_arrivals(&mut self, at: usize) {
        let counts = (self.models[at].posted.len(), self.models[at].unexpected.len());
        self.rig.run_until(|rig| {
            (rig.eps[at].usage().posted, rig.eps[at].usage().unexpected) == counts
        });
    }

    fn source(&self, message: &Message) -> Option<FiAddr> {
        (message.from < self.known).then_some(FiAddr(message.from as u64))
    }

    fn peek_and_claim(&mut self, at: usize) {
        self.await_arrivals(at);
        let wanted = self.wanted();
        let expected =
            self.models[at].peek(wanted).map(|m| (m.len, m.tag, m.data, self.source(&m)));
        let peeked = self.rig.eps[at].peek(wanted.to_match()).unwrap();
        assert_eq!(peeked.map(|e| (e.len, e.tag, e.data, e.source)), expected);
        if self.rng.bool() {
            let claim = self.rig.eps[at].claim(wanted.to_match()).unwrap();
            assert_eq!(claim.as_ref().map(|claim| *claim.envelope()), peeked);
            self.claims.extend(claim.zip(self.models[at].take(wanted)).map(|(c, m)| (at, c, m)));
        }
    }

    fn use_claim(&mut self) {
        let Some((at, claim, message)) = self.claims.pop() else { return };
        if self.rng.bool() {
            self.rig.eps[at].discard(&claim).unwrap();
            self.matched.insert(message.id);
        } else {
            let (context, bufs) = (self.id(), self.destination(at));
            self.rig.eps[at].recv_claimed(bufs, &claim, context).unwrap();
            self.pair(at, context, message);
        }
        assert!(self.rig.eps[at].discard(&claim).is_err(), "a claim worked twice");
    }

    fn cancel(&mut self, at: usize, context: u64) {
        self.await_arrivals(at);
        let is_posted = self.models[at].cancel(context);
        assert_eq!(self.rig.eps[at].cancel(context), is_posted);
        self.due.extend(is_posted.then_some(((at, context), Outcome::Canceled)));
    }

    /// Checks and drops the completions so far. The network notices a buffer that it still used.
    fn check(&mut self) {
        for at in 0..self.models.len() {
            for done in std::mem::take(&mut self.rig.done[at]) {
                match self.due.remove(&(at, done.context)) {
                    Some(Outcome::Sent { needs_match }) => {
                        assert!(done.result.is_ok() && !done.is_recv(), "{done:?}");
                        assert!(
                            !needs_match || self.matched.contains(&done.context),
                            "early: {done:?}"
                        );
                    }
                    Some(Outcome::Received(message)) => self.check_received(&done, &message),
                    Some(Outcome::Canceled) => assert!(matches!(done.result, Err(Error::Canceled))),
                    None => panic!("endpoint {at} was not due {done:?}"),
                }
            }
        }
    }

    fn check_received(&self, done: &Completion, message: &Message) {
        let Payload::Bufs(bufs) = &done.payload else { panic!("{done:?}") };
        let bytes = bufs.iter().map(|buf| &buf[..]).collect::<Vec<_>>().concat();
        let overflow = match done.result {
            Ok(()) => 0,
            Err(Error::Truncated { overflow }) if overflow > 0 => overflow,
            _ => panic!("{done:?}"),
        };
        let len = message.len.min(bytes.len());
        let tag = done.flags.contains(Flags::TAGGED).then_some(done.tag);
        assert_eq!(
            (done.len, overflow, tag, done.data, done.source),
            (len, message.len - len, message.tag, message.data, self.source(message)),
        );
        let mut expected = pattern(message.id, message.len);
        expected.resize(bytes.len(), UNTOUCHED);
        assert!(bytes == expected, "wrong bytes for {message:?}");
    }

    fn finish(&mut self) {
        while !self.claims.is_empty() {
            self.use_claim();
        }
        for at in 0..self.known {
            while let Some(&Message { tag, from, .. }) = self.models[at].unexpected.first() {
                self.recv(at, Wanted { tag, ignore: 0, from: (from < self.known).then_some(from) });
            }
            while let Some(&(context, _)) = self.models[at].posted.first() {
                self.cancel(at, context);
            }
        }
        while !self.due.is_empty() {
            self.rig.run_until(|rig| rig.done.iter().any(|done| !done.is_empty()));
            self.check();
        }
        self.rig.finish();
        assert!(self.rig.eps.iter().all(|ep| ep.usage().bad_packets == 0));
    }
}
