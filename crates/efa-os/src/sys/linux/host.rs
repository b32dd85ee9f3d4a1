//! Facts about this host.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

/// Equal in all processes that can reach each other's [`Listener`](super::Listener)s: the same boot
/// of the same kernel, and the same network namespace.
pub fn host_id() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.replace('-', "");
    let boot = u128::from_str_radix(boot.trim(), 16).map_err(io::Error::other)?;
    Ok((boot >> 64) as u64 ^ boot as u64 ^ fs::metadata("/proc/self/ns/net")?.ino())
}

/// How much memory this process may register, if it has a limit.
pub fn lockable_bytes() -> Option<usize> {
    use rustix::process::{Resource, getrlimit};
    use rustix::thread::{CapabilitySet, capabilities};

    let is_exempt =
        capabilities(None).is_ok_and(|has| has.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?.try_into().ok()
}
