//! The fabric (`fid_fabric`), which is the root object.

use std::sync::Arc;

use efa_device::{Device, DeviceAttr, Selection};

use crate::{Error, Settings};

/// The settings and the devices that they select.
#[derive(Clone, Debug)]
pub struct Fabric {
    settings: Settings,
    selection: Selection,
}

impl Fabric {
    /// Finds the devices that `settings` select.
    ///
    /// # Errors
    /// The machine has an EFA adapter that cannot be used, or a requested device is missing.
    pub fn open(settings: Settings) -> Result<Self, Error> {
        let selection =
            efa_device::select(settings.backend, &settings.iface, &settings.udp_attr())?;
        if settings.fork_safe {
            selection.devices.iter().try_for_each(|device| device.protect_from_fork())?;
        }
        Ok(Self { settings, selection })
    }

    /// Returns a fabric with only `device`, such as a simulated one.
    pub fn from_device(device: Arc<dyn Device>, settings: Settings) -> Self {
        Self { selection: Selection::of(device, "the program chose it"), settings }
    }

    /// Closes the fabric, as dropping does. Its domains stay open.
    pub fn close(self) {}

    /// Returns the devices, best first. There is at least one.
    pub fn devices(&self) -> impl Iterator<Item = &DeviceAttr> {
        self.selection.devices.iter().map(|device| device.attr())
    }

    /// Returns why these devices were chosen.
    pub fn reason(&self) -> &str {
        &self.selection.reason
    }

    /// Returns the settings that the fabric was opened with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn device(&self, name: Option<&str>) -> Result<Arc<dyn Device>, Error> {
        let mut devices = self.selection.devices.iter();
        let found = devices.find(|device| name.is_none_or(|name| device.attr().name == name));
        found.cloned().ok_or_else(|| {
            let known: Vec<_> = self.devices().map(|device| device.name.as_str()).collect();
            let name = name.unwrap_or_default();
            Error::invalid(format!("no device is named {name:?}; there is {}", known.join(", ")))
        })
    }
}
