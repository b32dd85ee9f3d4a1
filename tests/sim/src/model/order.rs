//! Matching, as the manual describes it.

use super::{Kind, Model, Op};

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub tag: Option<u64>,
    pub ignore: u64,
    pub from: Option<usize>,
}

/// A receive, or a claim that has found a message.
#[derive(Debug)]
pub struct Recv {
    pub at: usize,
    pub wanted: Wanted,
    /// A completion is still to come.
    pub is_open: bool,
    pub is_canceled: bool,

    pub is_multi: bool,
    pub claimed: Option<usize>,
}

/// A message that has met a receive.
#[derive(Debug)]
pub struct Take {
    pub op: usize,
    pub recv: usize,
    /// Where it is in a multi-receive, if it stored any bytes.
    pub place: Option<usize>,
    /// Whether all of it came, unless it was discarded.
    pub is_whole: Option<bool>,
    /// The pair's counter when the message was seen.
    pub counter: u64,
}

impl Recv {
    pub fn new(at: usize, wanted: Wanted) -> Self {
        Self { at, wanted, is_open: true, is_canceled: false, is_multi: false, claimed: None }
    }

    pub fn accepts(&self, op: &Op) -> bool {
        let masked = |tag: Option<u64>| tag.map(|tag| tag & !self.wanted.ignore);
        (op.kind, op.to) == (Kind::Send, self.at)
            && masked(self.wanted.tag) == masked(op.tag)
            && self.wanted.from.is_none_or(|from| from == op.from)
    }
}

impl Take {
    fn is_after(&self, other: &Self) -> bool {
        let is_further = self.place.zip(other.place).is_some_and(|(ours, theirs)| ours > theirs);
        self.recv > other.recv || (self.recv == other.recv && is_further)
    }
}

impl Model {
    /// The message that this describes. Its data is its index; one without has a length of its own.
    pub fn identify(&self, data: Option<u64>, len: usize) -> usize {
        let is_it = |op: &Op| op.kind == Kind::Send && op.data == data;
        let found = self.ops.iter().position(|op| is_it(op) && (data.is_some() || op.len == len));
        found.unwrap_or_else(|| panic!("nobody sent {len} bytes with data {data:?}"))
    }

    pub fn take(&mut self, take: Take) {
        let (op, recv) = (&mut self.ops[take.op], &self.recvs[take.recv]);
        assert!(recv.accepts(op), "{recv:?} took {op:?}");
        assert!(!op.is_noticed, "it was received twice: {op:?}");
        op.is_noticed = true;
        self.takes.push(take);
    }

    /// A receive that can be cancelled has been posted throughout, so no later one came first.
    pub fn check_cancel(&self, recv: usize) {
        for take in self.takes.iter().filter(|take| take.recv > recv) {
            assert!(
                !self.recvs[recv].accepts(&self.ops[take.op]),
                "{take:?} passed receive {recv}"
            );
        }
    }

    /// No receive takes a message while it leaves an earlier one of that sender to a later receive.
    pub fn check_order(&self) {
        for take in &self.takes {
            for other in self.takes.iter().filter(|other| other.op < take.op) {
                let earlier = &self.ops[other.op];
                let was_passed = earlier.from == self.ops[take.op].from
                    && self.recvs[take.recv].accepts(earlier)
                    && other.is_after(take);
                assert!(!was_passed, "{take:?} overtook {other:?}");
            }
        }
    }
}
