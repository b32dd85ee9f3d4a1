//! Checks each completion and event as it comes.

use std::time::Duration;

use efa_rdm::{Completion, Error, Event, Fault, Flags, Payload};

use super::messages::RECV;
use super::stats::Count;
use super::{REUSED, Run, UNTOUCHED, pattern};
use crate::model::{Kind, Op, Take};

impl Run {
    /// Everyone polls once, and then time passes: more of it if only a timer can bring news.
    pub(super) fn round(&mut self) {
        (0..self.live.len()).for_each(|place| self.poll(self.live[place]));
        let (delay, interval) =
            (self.scenario.net.max_delay, self.scenario.settings.probe_interval);
        let pause = if self.net.is_quiet() { interval / 8 } else { delay / 2 };
        self.net.advance(pause + Duration::from_micros(10));
    }

    pub(super) fn poll(&mut self, at: usize) {
        self.collect(at);
        while let Some(index) = self.delivered.pop() {
            let Op { from, to, .. } = self.model.ops[index];
            if !self.model.is_broken(from, to) {
                self.collect(to);
                let is_right = self.model.ops[index].is_noticed || self.model.is_broken(from, to);
                assert!(is_right, "op {index} was reported delivered before it was");
            }
        }
    }

    fn collect(&mut self, at: usize) {
        loop {
            let done = self.ep(at).poll();
            self.note_losses();
            // An endpoint that has not been polled since may have evicted a peer.
            (0..self.live.len()).for_each(|place| self.check_events(self.live[place]));
            let Some(done) = done else { return };
            self.check(at, done);
        }
    }

    /// The peer that an error names, and the cause.
    fn peer_and_fault(&self, at: usize, error: &Error) -> (usize, Fault) {
        let Error::Peer(error) = error else {
            panic!("{at} has an error that names no peer: {error}")
        };
        assert_eq!(self.node_at(&error.local), at);
        (self.node_at(&error.peer), error.fault)
    }

    pub(super) fn check_events(&mut self, at: usize) {
        while let Some(Event::Failure { error, .. }) = self.nodes[at].eq.poll() {
            self.trace(format_args!("{at} has an event: {error}"));
            let (peer, fault) = self.peer_and_fault(at, &error);
            if fault == Fault::OVERLOADED && self.scenario.may_evict {
                self.stats.count(Count::Evictions);
                self.model.ban(at, peer);
            } else {
                let is_excused = self.model.between(peer, at).any(Op::may_be_refused);
                assert!(
                    fault == Fault::BAD_REMOTE_KEY && is_excused,
                    "{at} had the event: {error}"
                );
            }
        }
    }

    fn check(&mut self, at: usize, done: Completion) {
        let (context, result) = (done.context, &done.result);
        self.trace(format_args!("{at} completes {context:#x} {:?} {result:?}", done.flags));
        let Completion { flags, len, tag, data, source, .. } = &done;
        let fields = (self.net.now(), at, context, flags, len, tag, data, source, result);
        self.stats.mix(format_args!("{fields:?}"));
        match context {
            0 if done.result.is_ok() => self.check_announcement(at, &done),
            0 => self.check_failed_inject(at, &done),
            RECV.. => self.check_recv(at, (context - RECV) as usize, &done),
            _ => self.check_op(at, context as usize - 1, &done),
        }
        if let Payload::Bufs(mut bufs) = done.payload {
            bufs.iter_mut().for_each(|buf| buf.fill(REUSED));
            self.returned.append(&mut bufs);
        }
    }

    fn check_op(&mut self, at: usize, index: usize, done: &Completion) {
        let mut op = self.model.ops[index];
        assert!(op.from == at && op.outcome.is_none(), "op {index} completed twice: {done:?}");
        self.stats.count(Count::Operations);
        let failure = done.result.as_ref().err().map(|error| self.peer_and_fault(at, error));
        op.outcome = Some(failure.map_or(Ok(()), |(_, fault)| Err(fault)));
        match (failure, op.kind) {
            (Some((peer, fault)), _) => {
                self.stats.count(Count::Failed);
                let is_excused = peer == op.to && self.model.excuse(&op, fault);
                assert!(is_excused, "op {index} failed with no excuse: {op:?}");
            }
            (None, _) if op.is_answered() && op.is_forbidden => panic!("allowed: {op:?}"),
            (None, Kind::Send) => self.delivered.extend(op.is_answered().then_some(index)),
            (None, Kind::Read) => {
                assert!(bytes(done) == pattern(index, op.len), "op {index} read wrong bytes");
            }
            (None, kind) => {
                assert!(!op.is_answered() || self.has_taken_effect(index), "op {index} is early");
                if let Kind::Atomic { fetches: true, .. } = kind {
                    op.old = Some(u64::from_ne_bytes(bytes(done).try_into().unwrap()));
                }
            }
        }
        self.model.ops[index] = op;
    }

    fn check_failed_inject(&mut self, at: usize, done: &Completion) {
        let (peer, fault) = self.peer_and_fault(at, done.result.as_ref().unwrap_err());
        self.stats.count(Count::Failed);
        let injects: Vec<_> =
            self.model.between(at, peer).filter(|op| op.is_inject).copied().collect();
        let failed = &mut self.model.way(at, peer).failed_injects;
        *failed += 1;
        assert!(*failed <= injects.len(), "an inject failed twice: {done:?}");
        assert!(injects.iter().any(|op| self.model.excuse(op, fault)), "no excuse for {done:?}");
    }

    /// A peer's write or atomic has brought data.
    fn check_announcement(&mut self, at: usize, done: &Completion) {
        let index = done.data.expect("it has data") as u32 as usize;
        let op = self.model.ops[index];
        assert!(!op.is_noticed && self.has_taken_effect(index), "op {index} is early, or double");
        assert!(op.kind != Kind::Send && !op.is_forbidden, "{op:?}");
        assert_eq!((at, done.len, done.data), (op.to, op.len, op.data));
        // An RDMA write has no connid, so it does not tell the users of one queue pair apart.
        let (gid, qpn, _) = self.nodes[op.from].addr.id();
        if self.nodes.iter().filter(|it| (it.addr.gid, it.addr.qpn) == (gid, qpn)).count() == 1 {
            assert_eq!(done.source, self.known_as(at, op.from), "{op:?}");
        }
        self.model.ops[index].is_noticed = true;
    }

    fn check_recv(&mut self, at: usize, index: usize, done: &Completion) {
        let recv = &mut self.model.recvs[index];
        assert!(recv.at == at && recv.is_open, "recv {index} completed twice: {done:?}");
        let claimed = recv.claimed;
        recv.is_open = recv.is_multi && !done.flags.contains(Flags::MULTI_RECV);
        let is_canceled = matches!(done.result, Err(Error::Canceled));
        assert_eq!(is_canceled, recv.is_canceled && !recv.is_open, "{recv:?} {done:?}");
        let (op, is_whole) = match &done.result {
            Err(Error::Canceled) => return,
            Ok(()) => (self.check_received(at, done, 0), true),
            Err(Error::Truncated { overflow }) => (self.check_received(at, done, *overflow), true),
            Err(error) => {
                let (peer, fault) = self.peer_and_fault(at, error);
                let is_excused = fault == Fault::ABORTED || self.model.is_broken(at, peer);
                assert!(is_excused && fault != Fault::BAD_RESPONSE, "no excuse for {done:?}");
                let op = claimed.or(done.data.map(|_| self.model.identify(done.data, 0)));
                let Some(op) = op else { return self.model.way(peer, at).nameless_aborts += 1 };
                assert_eq!(self.model.ops[op].from, peer);
                (op, false)
            }
        };
        assert!(claimed.is_none_or(|claimed| claimed == op), "recv {index} claimed another");
        let place = match &done.payload {
            Payload::Shared(part) if !part.is_empty() => Some(part.as_ptr().addr()),
            _ => None,
        };
        let counter = self.counter(op);
        self.model.take(Take { op, recv: index, place, is_whole: Some(is_whole), counter });
    }

    /// Returns its message.
    fn check_received(&mut self, at: usize, done: &Completion, overflow: usize) -> usize {
        let (index, bytes) = (self.model.identify(done.data, done.len + overflow), bytes(done));
        let (op, tag) =
            (self.model.ops[index], done.flags.contains(Flags::TAGGED).then_some(done.tag));
        let len = op.len.min(bytes.len());
        let expected = (len, op.len - len, op.tag, self.known_as(at, op.from));
        assert_eq!((done.len, overflow, tag, done.source), expected, "op {index}: {op:?}");
        let mut expected = pattern(index, op.len);
        expected.resize(bytes.len(), UNTOUCHED);
        assert!(bytes == expected, "op {index} arrived with wrong bytes: {op:?}");
        index
    }
}

fn bytes(done: &Completion) -> Vec<u8> {
    match &done.payload {
        Payload::Bufs(bufs) => bufs.iter().map(|buf| &buf[..]).collect::<Vec<_>>().concat(),
        Payload::Shared(part) => part.to_vec(),
        other => panic!("its buffers came back as {other:?}"),
    }
}
