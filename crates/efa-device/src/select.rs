//! Which device to use. The rule is never to slow down in silence.

use std::path::Path;
use std::sync::Arc;

use crate::shm::ShmDevice;
use crate::{Backend, Device, Error, os};

/// The devices to use, best first, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// At least one device.
    pub devices: Vec<Arc<dyn Device>>,
    /// A sentence for people.
    pub reason: String,
}

impl Selection {
    /// Just `device`, such as a simulated one.
    pub fn of(device: Arc<dyn Device>, reason: &str) -> Self {
        Self { devices: vec![device], reason: reason.to_owned() }
    }
}

/// Chooses `backend` if given; else EFA hardware if the machine has any; else shared memory.
///
/// An adapter that is present but cannot be used is an error, not a reason to fall back.
pub fn select(backend: Option<Backend>) -> Result<Selection, Error> {
    select_under(&os::sysfs_root(), backend)
}

fn select_under(sysfs: &Path, backend: Option<Backend>) -> Result<Selection, Error> {
    let shm = |reason| Ok(Selection::of(Arc::new(ShmDevice::open()?), reason));
    match backend {
        Some(Backend::Shm) => shm("FI_EFA_BACKEND asks for shm"),
        Some(backend) => Err(Error::NoDevice(format!("this build has no {backend} devices"))),
        None => match os::pci_adapters(sysfs).first() {
            Some(adapter) => Err(Error::NoDevice(format!(
                "this machine has an EFA adapter ({adapter}), but this build cannot drive one; \
                 set FI_EFA_BACKEND=shm to stay on this host"
            ))),
            None => {
                let reason = "this machine has no EFA adapter, and shm reaches only this host";
                static g_warned: std::sync::Once = std::sync::Once::new();
                g_warned.call_once(|| tracing::warn!("using shm: {reason}"));
                shm(reason)
            }
        },
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn sysfs_with(vendor: &str, device: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let function = root.path().join("bus/pci/devices/0000:00:06.0");
        std::fs::create_dir_all(&function).unwrap();
        std::fs::write(function.join("vendor"), vendor).unwrap();
        std::fs::write(function.join("device"), device).unwrap();
        root
    }

    #[test]
    fn an_adapter_that_cannot_be_used_is_an_error() {
        let sysfs = sysfs_with("0x1d0f\n", "0xefa1\n");
        let error = select_under(sysfs.path(), None).unwrap_err().to_string();
        assert!(error.contains("0000:00:06.0") && error.contains("FI_EFA_BACKEND"), "{error}");
        assert!(select_under(sysfs.path(), Some(Backend::Shm)).is_ok());
    }

    #[test]
    fn another_amazon_device_is_no_adapter() {
        let selection = select_under(sysfs_with("0x1d0f\n", "0xec20\n").path(), None).unwrap();
        assert_eq!(selection.devices[0].attr().backend, Backend::Shm);
    }
}
