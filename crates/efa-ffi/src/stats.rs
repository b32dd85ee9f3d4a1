//! An endpoint's statistics as `struct fi_efa_stats`.

use efa_ext::Stats;
use efa_rdm::{Subprotocol, Usage, Volume};

use crate::abi::extensions::{fi_efa_stats, fi_efa_volume};
use crate::boundary::Result;
use crate::extensible::Extensible;

/// # Safety
/// `out` is null, or has `size` bytes.
pub unsafe fn put_stats(out: Extensible<fi_efa_stats>, size: usize, stats: Stats) -> Result {
    let Stats { traffic, usage, .. } = stats;
    let Usage { unexpected, reordered, posted, txes, rxes, pkes, requests, backlog, .. } = usage;
    let convert = |volumes: efa_rdm::Volumes| {
        std::array::from_fn(|index| {
            let how = Subprotocol::ALL.iter().find(|&&how| how as usize == index);
            let Volume { operations, bytes } = how.map(|&how| volumes.of(how)).unwrap_or_default();
            fi_efa_volume { operations, bytes }
        })
    };
    let found = fi_efa_stats {
        size: out.check(size)?,
        sent: convert(traffic.sent),
        received: convert(traffic.received),
        refused_calls: traffic.refused_calls,
        refused_packets: traffic.refused_packets,
        retransmissions: traffic.retransmissions,
        bad_packets: usage.bad_packets,
        most_unexpected: traffic.most_unexpected,
        most_reordered: traffic.most_reordered,
        unexpected,
        reordered,
        posted,
        txes,
        rxes,
        pkes,
        requests,
        backlog,
        peers: usage.peers,
    };
    // SAFETY: `check` has rejected null and accepted `size`, so there is room for one result.
    unsafe { out.put(0, size, &found) };
    Ok(())
}
