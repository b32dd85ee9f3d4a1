//! The files of the emulated machine, in `/sys` and `/dev/infiniband`.
//!
//! They are ordinary files in a temporary directory, to which the hooks redirect a few paths. The
//! emulated PCI functions have a domain of their own, so they stand beside the machine's real ones.

mod files;
mod hydra;
mod instance;
mod pci;
mod tree;

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use self::instance::Instance;
use self::pci::DOMAIN;
use crate::Result;

/// `RDMA_NODE_UNSPECIFIED`.
pub const NODE_TYPE: u8 = 7;
/// `EFA_UVERBS_ABI_VERSION`.
pub const ABI_VERSION: u64 = 1;

/// The name of an adapter's character device.
pub fn uverbs_name(adapter: u8) -> String {
    format!("uverbs{adapter}")
}

/// The major and minor numbers of an adapter's character device.
pub fn device_numbers(adapter: u8) -> (u32, u32) {
    (231, 192 + u32::from(adapter))
}

/// What a program is about to do with a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Look,
    Read,
    Write,
}

/// The path to use in place of an emulated one.
pub struct Redirect {
    pub path: CString,
    /// The directory of the tree.
    pub root: &'static [u8],
    /// The file that `path` names, if it was made for this call.
    _file: Option<OwnedFd>,
}

/// Returns `None` if `path` is not emulated.
pub fn redirect(path: &[u8], access: Access) -> Result<Option<Redirect>> {
    if access == Access::Read && hydra::is_of_another_machine(path) {
        return Err(Errno::NOENT);
    }
    if !is_emulated(path) {
        return Ok(None);
    }
    if access == Access::Write {
        return Err(Errno::ACCESS);
    }
    let (root, options) = (root()?, crate::options()?);
    let text =
        (access == Access::Read).then(|| files::of_host(options, &Vec::from_iter(names(path))));
    let file = text.flatten().map(|text| in_memory(&text)).transpose()?;
    let path = match &file {
        Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        None => [root, path].concat(),
    };
    Ok(Some(Redirect { path: CString::new(path).map_err(|_| Errno::INVAL)?, root, _file: file }))
}

/// Returns the adapter whose character device `path` is.
pub fn character_device(path: &[u8]) -> Option<u8> {
    let [b"dev", b"infiniband", name, b""] = first_names(path) else { return None };
    (0..crate::options().ok()?.adapters).find(|&it| uverbs_name(it).as_bytes() == name)
}

/// It reads the options only for a path that depends on them. Libraries look for other vendors'
/// adapters as they load, when the program has not yet had the chance to set a variable.
fn is_emulated(path: &[u8]) -> bool {
    let is_in_domain = |name: &[u8]| name.starts_with(DOMAIN.as_bytes());
    match first_names(path) {
        [b"dev", b"infiniband", ..]
        | [b"sys", b"module", b"efa", _]
        | [b"sys", b"class", b"infiniband_verbs", _] => true,
        [b"sys", b"class", b"infiniband", name] => {
            matches!(name, b"" | b"..") || name.starts_with(b"efa_")
        }
        [b"sys", b"class", b"pci_bus", bus] => is_in_domain(bus),
        [b"sys", b"bus", b"pci", b"drivers"] => names(path).nth(4) == Some(b"efa"),
        [b"sys", b"bus", b"pci", b"devices"] => names(path).nth(4).is_none_or(is_in_domain),
        [b"sys", b"class", b"dmi", _] | [b"sys", b"devices", b"virtual", b"dmi"] => {
            crate::options().is_ok_and(|options| Instance::of(options.profile).product.is_some())
        }
        [b"sys", b"devices", bridge, _] => bridge.strip_prefix(b"pci").is_some_and(is_in_domain),
        _ => false,
    }
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// Empty where the path has no more, and all empty for a relative path.
fn first_names(path: &[u8]) -> [&[u8]; 4] {
    let mut names = names(if path.starts_with(b"/") { path } else { b"" });
    std::array::from_fn(|_| names.next().unwrap_or_default())
}

/// Writes the tree at first use, unless another process has.
fn root() -> Result<&'static [u8]> {
    static g_root: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        let options = crate::options()?;
        let tree = files::of_machine(options.profile, options.adapters);
        tree.store(&[std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()]).map_err(|error| {
            report!("cannot write the emulated sysfs: {error}. Set TMPDIR to a writable directory");
            Errno::from_io_error(&error).unwrap_or(Errno::IO)
        })
    });
    g_root.as_ref().map(|root| root.as_os_str().as_bytes()).map_err(|error| *error)
}

fn in_memory(text: &str) -> Result<OwnedFd> {
    let file = memfd_create("efa-emu-sysfs", MemfdFlags::CLOEXEC)?;
    rustix::io::write(&file, text.as_bytes()).map(|_| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_emulated_machines_paths_are_redirected() {
        for path in [
            "/dev/infiniband",
            "//sys/./class/infiniband/",
            "/sys/class/infiniband/efa_3/device",
            "/sys/bus/pci/devices/",
            "/sys/bus/pci/devices/0efa:47:00.0/vendor",
            "/sys/class/pci_bus/0efa:47/../../0efa:47:00.0",
            "/sys/devices/pci0efa:44",
        ] {
            assert!(is_emulated(path.as_bytes()), "{path}");
        }
        for path in [
            "",
            "/sys",
            "sys/class/infiniband",
            "/sys/class/infiniband/hfi1_0",
            "/sys/class/infiniband_mad",
            "/sys/bus/pci/devices/0000:00:00.0",
            "/sys/bus/pci/drivers",
            "/sys/devices/pci0000:00",
            "/sys/module/efa_nv_peermem",
        ] {
            assert!(!is_emulated(path.as_bytes()), "{path}");
        }
    }
}
