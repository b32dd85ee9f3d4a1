//! What to do about a path that is blocked.

use std::io::{self, ErrorKind};

use efa_rdm::Backend;

use crate::doctor::exchange::SIZES;

const SECURITY_GROUP: &str = "Both instances need a security group that allows all traffic to and \
    from that same group. For EFA, a rule for addresses such as 0.0.0.0/0 does not count, outbound \
    either, and the two must be in one availability zone.";

/// Returns the advice for a control connection that cannot be made.
pub fn unreachable(error: &anyhow::Error, is_ec2: bool) -> &'static str {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
    match error.downcast_ref().map(io::Error::kind) {
        // A security group drops packets, and never refuses a connection.
        Some(ConnectionRefused) => "The host answers. Start `efa doctor --listen` there.",
        Some(TimedOut | HostUnreachable | NetworkUnreachable) if is_ec2 => SECURITY_GROUP,
        Some(TimedOut | HostUnreachable | NetworkUnreachable) => {
            "Check that the host is up, and that routes and firewalls let TCP reach that port."
        }
        _ => "Check the host's name and port.",
    }
}

/// Returns the advice for when `size` is the smallest message that does not arrive.
pub fn blocked(size: usize, backend: Backend, is_ec2: bool) -> &'static str {
    match (size == SIZES[0], backend) {
        (_, Backend::Shm) => {
            "Shared memory joins only one user's processes in one network namespace."
        }
        (true, _) if is_ec2 => SECURITY_GROUP,
        (true, Backend::Udp) => {
            "Firewalls must let UDP pass both ways on all ephemeral ports, between the addresses \
             that FI_EFA_UDP_IFACE gives."
        }
        (true, _) => {
            "The two adapters must be on one network, with nothing that filters between them."
        }
        (false, Backend::Udp) => {
            "Short messages pass, so look for a small MTU, a rate limit or heavy loss. On a slow \
             link, raise --timeout."
        }
        (false, _) => {
            "Short messages pass. Try FI_EFA_USE_DEVICE_RDMA=no on both hosts, and look in `dmesg`."
        }
    }
}

#[test]
fn only_silence_on_ec2_points_at_the_security_group() {
    let blames = |kind: ErrorKind, is_ec2| {
        let error = anyhow::Error::from(io::Error::from(kind)).context("cannot reach it");
        unreachable(&error, is_ec2) == SECURITY_GROUP
    };
    assert!(blames(ErrorKind::TimedOut, true) && blames(ErrorKind::HostUnreachable, true));
    assert!(!blames(ErrorKind::TimedOut, false) && !blames(ErrorKind::ConnectionRefused, true));
    assert_eq!(blocked(SIZES[0], Backend::Verbs, true), SECURITY_GROUP);
    assert_ne!(blocked(SIZES[2], Backend::Verbs, true), SECURITY_GROUP);
}
