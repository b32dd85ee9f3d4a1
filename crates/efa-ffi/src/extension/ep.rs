//! `fi_efa_ops_ep`.

use std::ffi::c_void;

use efa_ext::{EpOps, RawEp, Stats, Subprotocol, Usage, Volume};

use super::{Fid, Growing};
use crate::abi::*;
use crate::boundary::{guard_count, guard_int};
use crate::ep::{Ep, Raw};
use crate::errno::{Result, fail, require};
use crate::text;

/// Uses an enabled endpoint that has the protocol.
pub fn with_rdm<T>(ep: Fid<Ep>, action: impl FnOnce(&mut RawEp) -> T) -> Result<T> {
    let done = ep.get("ep")?.with(|raw| RawEp::of(raw).map(action))?;
    done.ok_or_else(|| fail(FI_EOPNOTSUPP, "only FI_EP_RDM of the fabric efa has this extension"))
}

pub unsafe extern "C" fn stats(ep: Fid<Ep>, out: Growing<fi_efa_stats>, size: usize) -> i32 {
    // SAFETY: `size` is its size.
    guard_int(|| unsafe { put_stats(out, size, with_rdm(ep, |raw| raw.stats())?) })
}

/// # Safety
/// `size` is the one that the caller gave for `out`.
pub unsafe fn put_stats(out: Growing<fi_efa_stats>, size: usize, stats: Stats) -> Result {
    let Stats { traffic, usage, .. } = stats;
    let Usage { unexpected, reordered, posted, txes, rxes, pkes, requests, backlog, .. } = usage;
    let convert = |volumes: efa_ext::Volumes| {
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
    // SAFETY: by the caller.
    unsafe { out.put(0, size, &found) };
    Ok(())
}

pub unsafe extern "C" fn dump(ep: Fid<Ep>, buf: Chars, len: usize) -> isize {
    // SAFETY: `len` is its length.
    guard_count(|| Ok(unsafe { text::print(buf, len, &with_rdm(ep, |raw| raw.dump())?) }))
}

pub extern "C" fn count_immediates(ep: Fid<Ep>) -> i32 {
    guard_int(|| {
        let has_queue = ep.get("ep")?.has_rx_cq();
        require(has_queue, FI_ENOCQ, "expectations complete on a queue for FI_RECV")?;
        with_rdm(ep, RawEp::count_immediates)
    })
}

pub extern "C" fn expect(ep: Fid<Ep>, immediate: u64, count: u64, context: *mut c_void) -> i32 {
    guard_int(|| Ok(with_rdm(ep, |raw| raw.expect(immediate, count, context as Context))??))
}

pub extern "C" fn landed(ep: Fid<Ep>, immediate: u64, count: Out<u64>) -> i32 {
    guard_int(|| count.put(|| with_rdm(ep, |raw| raw.landed(immediate))))
}

pub extern "C" fn set_landed(ep: Fid<Ep>, immediate: u64, count: u64) -> i32 {
    guard_int(|| Ok(with_rdm(ep, |raw| raw.set_landed(immediate, count))??))
}
