//! Facts about this host.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, io};

/// Equal in all processes that can reach each other's [`Listener`](super::Listener)s: the same boot
/// of the same kernel, and the same network namespace.
pub fn host_id() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.replace('-', "");
    let boot = u128::from_str_radix(boot.trim(), 16).map_err(io::Error::other)?;
    Ok((boot >> 64) as u64 ^ boot as u64 ^ fs::metadata("/proc/self/ns/net")?.ino())
}

/// A number that differs between calls and between processes, forked ones too.
pub fn random() -> u64 {
    let mut hasher = RandomState::new().build_hasher();
    hasher.write_u32(std::process::id());
    hasher.finish()
}

/// The monotonic clock.
pub fn now() -> Duration {
    static g_start: LazyLock<Instant> = LazyLock::new(Instant::now);
    g_start.elapsed()
}

/// The error for too many open descriptors.
pub fn descriptor_limit() -> io::Error {
    rustix::io::Errno::MFILE.into()
}

/// Whether `error` says that the process has too many open descriptors.
pub fn is_descriptor_limit(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::MFILE)
}

/// How much memory this process may register, if it has a limit.
pub fn lockable_bytes() -> Option<usize> {
    use rustix::process::{Resource, getrlimit};
    use rustix::thread::{CapabilitySet, capabilities};

    let is_exempt =
        capabilities(None).is_ok_and(|has| has.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)?.try_into().ok()
}

/// Where sysfs is. `SYSFS_PATH` moves it, as it does for libibverbs.
pub fn sysfs_root() -> PathBuf {
    std::env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from)
}

/// The PCI addresses of the EFA adapters, whether or not a driver has claimed them.
pub fn pci_adapters(sysfs: &Path) -> Vec<String> {
    let says = |file: PathBuf, id| fs::read_to_string(file).is_ok_and(|text| text.starts_with(id));
    let functions = fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten();
    functions
        .filter(|f| {
            says(f.path().join("device"), "0xefa") && says(f.path().join("vendor"), "0x1d0f")
        })
        .map(|function| function.file_name().to_string_lossy().into_owned())
        .collect()
}
