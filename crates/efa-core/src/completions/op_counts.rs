//! Operation counts for the log, which show a user what part of a job's traffic used efa-rs.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Flags;

const KINDS: [(&str, Flags); 6] = [
    ("sends", Flags::SEND),
    ("receives", Flags::RECV),
    ("writes", Flags::RMA.union(Flags::WRITE)),
    ("reads", Flags::RMA.union(Flags::READ)),
    ("atomics", Flags::ATOMIC.union(Flags::WRITE)),
    ("fetching_atomics", Flags::ATOMIC.union(Flags::READ)),
];

/// The number of successful operations of each kind that the program posted.
#[derive(Debug, Default)]
pub(super) struct OpCounts([AtomicU64; KINDS.len()]);

impl OpCounts {
    pub(super) fn record(&self, flags: Flags) {
        if let Some(index) = KINDS.iter().position(|&(_, kind)| flags.contains(kind)) {
            self.0[index].fetch_add(1, Relaxed);
        }
    }
}

impl fmt::Display for OpCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = KINDS.iter().zip(&self.0);
        counts.try_for_each(|((name, _), count)| write!(f, " {name}={}", count.load(Relaxed)))
    }
}

#[test]
fn each_operation_counts_once_and_a_peers_not_at_all() {
    let op_counts = OpCounts::default();
    let (send, fetch) = (Flags::TAGGED | Flags::SEND, Flags::ATOMIC | Flags::READ);
    for flags in [send, send, fetch, Flags::RMA | Flags::WRITE, Flags::RMA | Flags::REMOTE_WRITE] {
        op_counts.record(flags);
    }
    let want = " sends=2 receives=0 writes=1 reads=0 atomics=0 fetching_atomics=1";
    assert_eq!(op_counts.to_string(), want);
}
