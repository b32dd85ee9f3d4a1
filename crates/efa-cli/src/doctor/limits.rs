//! Checks this process's resource limits. A job has the same only if it is started the same way.

use std::thread;

use super::finding::Finding;
use crate::units;

/// Enough locked memory for a few busy endpoints. The usual defaults are 64 KiB and 8 MiB.
const LOCKED: usize = 1 << 30;
/// Shared memory takes this many descriptors for each peer on the same host while the two connect,
/// and all peers may connect at once.
const PER_PEER: u64 = 3;
/// The descriptors reserved for a program's own files and sockets.
const SPARE: u64 = 512;

pub fn check(has_adapter: bool) -> Vec<Finding> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut findings = vec![descriptors(efa_os::process::max_descriptors(), cores as u64)];
    if has_adapter {
        findings.extend([locked_memory(efa_os::memory::lockable_bytes()), registration_cache()]);
    }
    findings
}

fn descriptors(limit: Option<u64>, cores: u64) -> Finding {
    const CHECK: &str = "descriptors";
    // The shm device does not use the last quarter of the limit.
    let needed = (SPARE + PER_PEER * cores) * 4 / 3;
    match limit {
        None => Finding::ok(CHECK, "no limit"),
        Some(limit) if limit >= needed => Finding::ok(CHECK, format_args!("up to {limit}")),
        Some(limit) => Finding::warn(
            CHECK,
            format_args!(
                "up to {limit}, and each peer on this host takes {PER_PEER} while it connects"
            ),
            format_args!(
                "Raise that with `ulimit -n {}`: near the limit, new peers on this host are reached more slowly.",
                needed.next_power_of_two()
            ),
        ),
    }
}

fn locked_memory(limit: Option<usize>) -> Finding {
    const CHECK: &str = "locked memory";
    match limit.map(|limit| (limit, format!("up to {}", units::size(limit)))) {
        None => Finding::ok(CHECK, "no limit"),
        Some((LOCKED.., detail)) => Finding::ok(CHECK, detail),
        Some((_, detail)) => Finding::warn(
            CHECK,
            format_args!("{detail}, and all that an adapter reaches is locked"),
            "Raise that with `ulimit -l unlimited`: for logins in /etc/security/limits.conf, for a \
             service such as slurmd by LimitMEMLOCK=infinity, for a container by `--ulimit memlock=-1`.",
        ),
    }
}

fn registration_cache() -> Finding {
    const CHECK: &str = "memory cache";
    match efa_os::memory::MemoryMonitor::construct() {
        Ok(watch) => Finding::ok(
            CHECK,
            format_args!("registrations can be kept: unmapping is seen by {}", watch.source()),
        ),
        Err(error) => Finding::warn(
            CHECK,
            format_args!("a long message without a descriptor is registered each time: {error}"),
            "Use Linux 5.15 or later (6.10 on arm64), and in a container allow `userfaultfd`.",
        ),
    }
}

#[test]
fn a_limit_is_judged_by_what_a_job_needs() {
    use super::finding::Status;

    descriptors(Some(1024), 64).assert(Status::Ok, "1024");
    descriptors(Some(1024), 192).assert(Status::Warn, "ulimit -n 2048");
    locked_memory(Some(8 << 20)).assert(Status::Warn, "up to 8 MiB");
    locked_memory(Some(16 << 30)).assert(Status::Ok, "16 GiB");
    locked_memory(None).assert(Status::Ok, "no limit");
}
