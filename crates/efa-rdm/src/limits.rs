//! Sizes that follow from a device's packet size.

use efa_device::Caps;

/// When a multi-receive has less room than this it is full, unless its endpoint says otherwise.
pub const MIN_MULTI_RECV: usize = 16384;
/// The least that leaves room for a payload after any header.
pub(crate) const MIN_PACKET: usize = 256;
/// An adapter's. Shared memory beside any device takes as much, so one limit serves all peers.
const USUAL_PACKET: usize = 8928;

// The longest headers, each with the raw address and CQ data.
const MAX_EAGER_RTW: usize = 160;
const MAX_RTA: usize = 168;

/// The longest packet that can go to any peer.
pub(crate) fn packet_size(caps: &Caps) -> usize {
    caps.packet_size.min(USUAL_PACKET)
}

/// The longest payload that an endpoint on a device with these capabilities can inject.
pub fn inject_size(caps: &Caps) -> usize {
    // On an adapter one limit then serves messages, writes and atomics.
    caps.packet_size.saturating_sub(MAX_EAGER_RTW).min(USUAL_PACKET - MAX_RTA)
}

/// The most bytes that one atomic may change. One that compares may change half as many.
pub fn atomic_size(caps: &Caps) -> usize {
    packet_size(caps).saturating_sub(MAX_RTA)
}
