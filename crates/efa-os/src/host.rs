//! The clock, random numbers, and the identity and PCI devices of this host.
//!
//! ```
//! use efa_os::host;
//!
//! println!("host {:x} has {:?}", host::host_id()?, host::pci_adapters(&host::sysfs_root()));
//! # Ok::<(), std::io::Error>(())
//! ```

use std::fs;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use crate::sys::extras::coarse_now;
pub use crate::sys::native::host_id;

/// Returns a number that differs between calls and between processes, forked ones too.
pub fn random() -> u64 {
    let mut hasher = RandomState::new().build_hasher();
    hasher.write_u32(std::process::id());
    hasher.finish()
}

/// Returns the monotonic time since the first call.
pub fn now() -> Duration {
    static g_start: LazyLock<Instant> = LazyLock::new(Instant::now);
    g_start.elapsed()
}

/// Returns where sysfs is mounted. `SYSFS_PATH` overrides it, as for libibverbs.
pub fn sysfs_root() -> PathBuf {
    std::env::var_os("SYSFS_PATH").map_or_else(|| "/sys".into(), PathBuf::from)
}

/// Returns the PCI addresses of the EFA adapters, whether or not a driver is bound to them.
pub fn pci_adapters(sysfs: &Path) -> Vec<String> {
    pci_functions(sysfs, &[("device", "0xefa"), ("vendor", "0x1d0f")])
}

/// Returns the PCI addresses of the network controllers of every kind.
pub fn pci_network_controllers(sysfs: &Path) -> Vec<String> {
    pci_functions(sysfs, &[("class", "0x02")])
}

/// Returns the functions in which each named file starts with its text.
fn pci_functions(sysfs: &Path, files: &[(&str, &str)]) -> Vec<String> {
    let says = |file: PathBuf, id| fs::read_to_string(file).is_ok_and(|text| text.starts_with(id));
    let functions = fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten();
    functions
        .filter(|function| files.iter().all(|&(name, id)| says(function.path().join(name), id)))
        .map(|function| function.file_name().to_string_lossy().into_owned())
        .collect()
}
