//! The limits on one operation.

use efa_core::{Error, IOV_LIMIT, Iov, RmaIov};
use efa_device::Caps;

use crate::wire::{RmaIovArray, RmaIovs};

/// The default `FI_OPT_MIN_MULTI_RECV`: a multi-receive buffer with less room than this is full.
pub const MIN_MULTI_RECV: usize = 16384;
/// The smallest packet size that leaves room for a payload after any header.
pub(crate) const MIN_PACKET: usize = 256;
/// An adapter's packet size. Shared memory takes at least as much, so one limit serves all peers.
const EFA_PACKET: usize = 8928;

// The longest headers, each with the raw address and CQ data.
const MAX_EAGER_RTW: usize = 160;
const MAX_RTA: usize = 168;

/// Returns the longest packet that can go to any peer.
pub(crate) fn packet_size(caps: &Caps) -> usize {
    caps.packet_size.min(EFA_PACKET)
}

/// Returns the longest payload that an endpoint on a device with these capabilities can inject.
pub fn inject_size(caps: &Caps) -> usize {
    // On an adapter one limit then serves messages, writes and atomics.
    caps.packet_size.saturating_sub(MAX_EAGER_RTW).min(EFA_PACKET - MAX_RTA)
}

/// Returns the most bytes that one atomic may change. A compare atomic may change half as many.
pub fn atomic_size(caps: &Caps) -> usize {
    packet_size(caps).saturating_sub(MAX_RTA)
}

/// Refuses more ranges than an operation takes.
#[inline]
pub(crate) fn check_iov_count(iovs: &[Iov]) -> Result<(), Error> {
    if iovs.len() > IOV_LIMIT {
        return Err(Error::invalid("an operation takes at most four ranges on each side"));
    }
    Ok(())
}

/// Checks the remote ranges of an operation on `len` bytes.
#[inline]
pub(crate) fn check_remote(iovs: &[RmaIov], len: usize) -> Result<RmaIovs, Error> {
    let list = match iovs {
        [] => None,
        [only] => Some(RmaIovs::one(*only)),
        _ => RmaIovs::new(iovs.iter().copied()),
    };
    let list =
        list.ok_or_else(|| Error::invalid("an operation names one to four ranges of its peer"))?;
    if list.size() != Some(len) {
        let there = RmaIov::total(iovs);
        return Err(Error::invalid(format!(
            "the local ranges have {len} bytes, and the remote ones {there}"
        )));
    }
    Ok(list)
}
