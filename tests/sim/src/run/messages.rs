//! Sends, and each way of receiving.

use efa_rdm::{Buf, Envelope, Error, Match};

use super::{Run, UNTOUCHED, is_accepted, pattern};
use crate::model::{Kind, Op, Recv, Take, Wanted};
use crate::scenario::{LONGEST, pick};

/// A receive's context is its index and this.
pub const RECV: u64 = 1 << 32;

impl Run {
    fn any_tag(&mut self) -> Option<u64> {
        (self.rng.u8(..3) > 0).then(|| self.rng.u64(..4).rotate_right(1))
    }

    fn any_wanted(&mut self, at: usize) -> Wanted {
        let from = self.rng.bool().then(|| self.any_peer(at));
        let ignore = pick(&mut self.rng, [0, 0, 1, 1 << 63, u64::MAX]);
        Wanted { tag: self.any_tag(), ignore, from }
    }

    fn as_match(&mut self, at: usize, Wanted { tag, ignore, from }: Wanted) -> Match {
        let wanted = tag.map_or(Match::untagged(), |tag| Match::tag(tag).ignore(ignore));
        from.map_or(wanted, |from| wanted.from(self.name(at, from)))
    }

    fn destination(&mut self, at: usize) -> Vec<Buf> {
        let len = if self.rng.u8(..3) > 0 { LONGEST * self.scenario.scale } else { self.any_len() };
        self.scatter(at, &vec![UNTOUCHED; len])
    }

    pub(super) fn send(&mut self, at: usize) {
        let op = Op { tag: self.any_tag(), ..self.draft(at) };
        self.post_send(op);
    }

    pub(super) fn inject_empty(&mut self, from: usize, to: usize) {
        self.post_send(Op { from, to, is_inject: true, ..Op::default() });
    }

    pub(super) fn send_after_faults(&mut self, from: usize, to: usize) {
        let (len, earlier) = (self.any_len(), self.model.way(from, to).bits);
        self.post_send(Op { from, to, len, earlier, is_after_faults: true, ..Op::default() });
    }

    fn post_send(&mut self, mut op: Op) {
        let index = self.model.ops.len();
        let is_twin = |it: &Op| (it.kind, it.len, it.data) == (Kind::Send, op.len, None);
        if self.model.ops.iter().any(is_twin) {
            op.data = Some(index as u64);
        }
        let bytes = pattern(index, op.len);
        if op.is_inject {
            self.start(op, |ep, msg, _| ep.inject(&bytes, msg));
        } else {
            let bufs = self.scatter(op.from, &bytes);
            self.start(op, |ep, msg, context| Ok(ep.send(bufs, msg, context)?));
        }
    }

    fn next_recv(&self) -> u64 {
        RECV | self.model.recvs.len() as u64
    }

    fn note_recv(&mut self, recv: Recv) {
        self.trace(format_args!("recv {}: {recv:?}", self.model.recvs.len()));
        self.model.recvs.push(recv);
    }

    pub(super) fn recv(&mut self, at: usize) {
        let (wanted, bufs, context) = (self.any_wanted(at), self.destination(at), self.next_recv());
        let matching = self.as_match(at, wanted);
        if is_accepted(self.ep(at).recv(bufs, matching, context)) {
            self.note_recv(Recv::new(at, wanted));
        }
    }

    pub(super) fn recv_multi(&mut self, at: usize) {
        let (wanted, context) = (Wanted { tag: None, ..self.any_wanted(at) }, self.next_recv());
        let len = self.rng.usize(..2 * LONGEST * self.scenario.scale);
        let buf = self.with_registration_allowed(|| Buf::new(self.domain(at), len).unwrap());
        let matching = self.as_match(at, wanted);
        if is_accepted(self.ep(at).recv_multi(buf, matching, context)) {
            self.note_recv(Recv { is_multi: true, ..Recv::new(at, wanted) });
        }
    }

    pub(super) fn peek(&mut self, at: usize) {
        let wanted = self.any_wanted(at);
        let matching = self.as_match(at, wanted);
        if let Some(envelope) = self.ep(at).peek(matching).unwrap() {
            let op = self.check_envelope(at, &envelope);
            let op = &self.model.ops[op];
            assert!(Recv::new(at, wanted).accepts(op) && !op.is_noticed, "a peek found {op:?}");
        }
        if self.rng.bool() {
            self.claim(at, wanted);
        }
    }

    /// Returns its message.
    fn check_envelope(&mut self, at: usize, envelope: &Envelope) -> usize {
        let index = self.model.identify(envelope.data, envelope.len);
        let op = self.model.ops[index];
        let expected = (op.len, op.tag, self.known_as(at, op.from));
        assert_eq!((envelope.len, envelope.tag, envelope.source), expected, "{op:?}");
        index
    }

    pub(super) fn claim(&mut self, at: usize, wanted: Wanted) -> bool {
        let matching = self.as_match(at, wanted);
        let Some(claim) = self.ep(at).claim(matching).unwrap() else { return false };
        let (op, recv) = (self.check_envelope(at, claim.envelope()), self.model.recvs.len());
        self.note_recv(Recv { claimed: Some(op), ..Recv::new(at, wanted) });
        self.claims.push((recv, claim));
        true
    }

    pub(super) fn use_claim(&mut self) {
        let Some((recv, claim)) = self.claims.pop() else { return };
        let Recv { at, claimed: Some(op), .. } = self.model.recvs[recv] else { return };
        self.trace(format_args!("recv {recv} uses its claim"));
        if self.rng.u8(..5) == 0 {
            self.ep(at).discard(&claim).unwrap();
            let counter = self.counter(op);
            self.model.take(Take { op, recv, place: None, is_whole: None, counter });
            self.model.recvs[recv].is_open = false;
        } else {
            let bufs = self.destination(at);
            self.ep(at).recv_claimed(bufs, &claim, RECV | recv as u64).unwrap();
        }
        assert!(matches!(self.ep(at).discard(&claim), Err(Error::Invalid(_))), "it worked twice");
    }

    pub(super) fn cancel_recent(&mut self) {
        if let Some(recv) = self.model.recvs.len().checked_sub(self.rng.usize(1..10)) {
            self.cancel(recv);
        }
    }

    pub(super) fn cancel(&mut self, index: usize) {
        let at = self.model.recvs[index].at;
        if self.live.contains(&at) && self.ep(at).cancel(RECV | index as u64) {
            self.trace(format_args!("recv {index} is cancelled"));
            let recv = &mut self.model.recvs[index];
            assert!(recv.is_open && !recv.is_canceled && recv.claimed.is_none(), "{recv:?}");
            recv.is_canceled = true;
            self.model.check_cancel(index);
        }
    }
}
