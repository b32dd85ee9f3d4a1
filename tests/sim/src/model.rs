//! What was asked of the endpoints, what has come of it, and which failures have an excuse.
//!
//! With faults no outcome can be foretold, so the model records what it sees and judges that by
//! the manual's rules. Endpoints and operations are named by their indexes.

mod order;

use std::collections::{BTreeMap, BTreeSet};

use efa_rdm::Fault;
pub use order::{Recv, Take, Wanted};

/// So many bytes fit in one packet behind any header.
const ONE_PACKET: usize = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Send,
    Write,
    Read,
    /// An atomic that adds `bit` to the counter that its target keeps for its initiator.
    Atomic {
        bit: u64,
        fetches: bool,
    },
}

/// An operation that an endpoint has accepted. Its index is the seed of its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Op {
    pub kind: Kind,
    pub from: usize,
    pub to: usize,
    pub len: usize,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub is_inject: bool,
    pub is_delivery_complete: bool,
    /// The operation's key, range or access is wrong.
    pub is_forbidden: bool,
    pub is_window_closed: bool,
    /// The operation began after the last fault, so its pair must have recovered.
    pub is_after_faults: bool,
    /// The bits that its pair's earlier atomics add.
    pub earlier: u64,
    /// What it fetched.
    pub old: Option<u64>,
    pub outcome: Option<Result<(), Fault>>,
    /// The target has had a completion for the operation, or has claimed it.
    pub is_noticed: bool,
}

impl Op {
    pub fn may_be_refused(&self) -> bool {
        self.is_forbidden || self.is_window_closed
    }

    /// Whether its success says that it has taken effect.
    pub fn is_answered(&self) -> bool {
        self.is_delivery_complete
            || matches!(self.kind, Kind::Read | Kind::Atomic { fetches: true, .. })
    }

    /// A target that has given its peer up drops the operations that it has only in part.
    fn outlasts_cut(&self) -> bool {
        self.is_after_faults || self.is_answered() || self.len <= ONE_PACKET
    }

    fn is_ordered(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::Atomic { .. })
    }
}

/// What has gone wrong on the way from one endpoint to another.
#[derive(Debug, Default)]
pub struct Way {
    /// Either direction has lost a packet that the protocol cannot do without, or has met the
    /// hard limit.
    is_cut: bool,
    /// One end has banned the other, for good.
    is_banned: bool,
    /// Failed packets that no operation has been blamed on yet.
    pub lone_failures: usize,
    pub failed_injects: usize,
    /// Receives that were aborted, and do not show for which message.
    pub nameless_aborts: usize,
    /// The bits that its atomics add.
    pub bits: u64,
}

#[derive(Debug, Default)]
pub struct Model {
    pub ops: Vec<Op>,
    pub recvs: Vec<Recv>,
    pub takes: Vec<Take>,
    pub gone: BTreeSet<usize>,
    pub reports_rnr: bool,
    ways: BTreeMap<(usize, usize), Way>,
}

impl Model {
    pub fn way(&mut self, from: usize, to: usize) -> &mut Way {
        self.ways.entry((from, to)).or_default()
    }

    pub fn cut(&mut self, one: usize, other: usize) {
        self.way(one, other).is_cut = true;
        self.way(other, one).is_cut = true;
    }

    pub fn ban(&mut self, one: usize, other: usize) {
        self.cut(one, other);
        self.way(one, other).is_banned = true;
        self.way(other, one).is_banned = true;
    }

    pub fn way_is(&self, from: usize, to: usize, test: impl FnOnce(&Way) -> bool) -> bool {
        self.ways.get(&(from, to)).is_some_and(test)
    }

    /// Whether anything between the two may fail.
    pub fn is_broken(&self, one: usize, other: usize) -> bool {
        self.gone.contains(&one)
            || self.gone.contains(&other)
            || self.way_is(one, other, |way| way.is_cut)
    }

    pub fn between(&self, from: usize, to: usize) -> impl Iterator<Item = &Op> {
        self.ops.iter().filter(move |op| (op.from, op.to) == (from, to))
    }

    /// Whether an operation may fail with `fault`. A failed packet excuses only one.
    pub fn excuse(&mut self, op: &Op, fault: Fault) -> bool {
        match fault {
            // No honest peer breaks the protocol.
            Fault::BAD_RESPONSE => false,
            _ if op.is_after_faults && !self.way_is(op.from, op.to, |way| way.is_banned) => {
                fault == Fault::RNR && self.reports_rnr
            }
            _ if self.is_broken(op.from, op.to) => true,
            Fault::BAD_REMOTE_KEY => op.may_be_refused(),
            Fault::RNR => self.reports_rnr,
            Fault::BAD_LOCAL_KEY => {
                let left = &mut self.way(op.from, op.to).lone_failures;
                left.checked_sub(1).map(|rest| *left = rest).is_some()
            }
            _ => false,
        }
    }

    /// Whether it has succeeded, as far as its initiator can tell.
    fn has_succeeded(&self, op: &Op) -> bool {
        let is_trusted = !self.gone.contains(&op.from)
            && !self.way_is(op.from, op.to, |way| way.failed_injects > 0);
        if op.is_inject { is_trusted } else { op.outcome == Some(Ok(())) }
    }

    /// Whether it must take effect. That of an initiator that has gone since must too, unless it
    /// waits behind one that never came.
    pub fn is_owed(&self, index: usize) -> bool {
        let op = &self.ops[index];
        let leaves_no_gap = |earlier: &Op| {
            (earlier.from, earlier.to) != (op.from, op.to)
                || !earlier.is_ordered()
                || self.has_succeeded(earlier)
        };
        self.has_succeeded(op)
            && !op.may_be_refused()
            && !self.gone.contains(&op.to)
            && !self
                .way_is(op.from, op.to, |way| way.is_banned || (way.is_cut && !op.outlasts_cut()))
            && (!self.gone.contains(&op.from) || self.ops[..index].iter().all(leaves_no_gap))
    }

    /// An aborted receive is excused by a send that has failed.
    pub fn check_aborts(&self) {
        for (&(from, to), way) in self.ways.iter().filter(|(_, way)| way.nameless_aborts > 0) {
            let failed = self.between(from, to).filter(|op| matches!(op.outcome, Some(Err(_))));
            assert!(self.is_broken(from, to) || way.nameless_aborts <= failed.count(), "{way:?}");
        }
        for take in &self.takes {
            let op = &self.ops[take.op];
            let has_failed = matches!(op.outcome, Some(Err(_)));
            assert!(
                self.is_broken(op.from, op.to) || take.is_whole.is_none_or(|it| it != has_failed),
                "its two ends disagree: {take:?} {op:?}"
            );
        }
    }
}
