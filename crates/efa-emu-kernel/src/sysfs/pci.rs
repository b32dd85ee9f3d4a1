//! Lays out the PCI functions of a profile.

use efa_emu::Profile;

use super::instance::{Instance, Link};

/// How every emulated address begins. No real machine has this domain.
pub const DOMAIN: &str = "0efa:";

pub const AMAZON: u16 = 0x1d0f;
const NVIDIA: u16 = 0x10de;
const SWITCH_PORT: u16 = 0x0200;
/// On a root bus, the slot of the first GPU. The adapters come just before it.
const GPU_SLOT: u8 = 0x1c;

#[derive(Clone, Copy)]
pub enum Role {
    Adapter(u8),
    Gpu,
    /// With the first and the last bus behind it.
    Bridge(u8, u8),
}

#[derive(Clone, Copy)]
pub struct Part {
    pub role: Role,
    pub vendor: u16,
    pub device: u16,
    pub subsystem: u16,
    pub link: Option<Link>,
}

impl Part {
    fn bridge(secondary: u8, subordinate: u8, link: Option<Link>) -> Self {
        let role = Role::Bridge(secondary, subordinate);
        Self { role, vendor: AMAZON, device: SWITCH_PORT, subsystem: SWITCH_PORT, link }
    }

    /// The class code, and the revision.
    pub fn class(&self) -> (u32, u8) {
        match self.role {
            Role::Adapter(_) => (0x02_0000, 0),
            Role::Gpu => (0x03_0200, 0xa1),
            Role::Bridge(..) => (0x06_0400, 0),
        }
    }
}

pub struct Function {
    pub part: Part,
    /// The directory of the bridge above it.
    pub parent: String,
    pub bus: u8,
    /// The device number in the upper five bits, and the function number.
    devfn: u8,
    /// The NUMA node that it has on the instance.
    pub node: usize,
}

impl Function {
    pub fn address(&self) -> String {
        format!("{DOMAIN}{:02x}:{:02x}.{}", self.bus, self.devfn >> 3, self.devfn & 7)
    }

    pub fn directory(&self) -> String {
        format!("{}/{}", self.parent, self.address())
    }

    /// The header of its configuration space, which is all that sysfs shows to most users.
    pub fn config(&self) -> Vec<u8> {
        let (Part { role, vendor, device, subsystem, .. }, mut header) = (self.part, vec![0; 64]);
        let mut put =
            |at: usize, word: u32| header[at..at + 4].copy_from_slice(&word.to_le_bytes());
        let (class, revision) = self.part.class();
        put(0x00, u32::from(device) << 16 | u32::from(vendor));
        put(0x08, class << 8 | u32::from(revision));
        if let Role::Bridge(secondary, subordinate) = role {
            put(0x0c, 1 << 16);
            put(0x18, u32::from_le_bytes([self.bus, secondary, subordinate, 0]));
        } else {
            put(0x2c, u32::from(subsystem) << 16 | u32::from(vendor));
        }
        header
    }

    fn child(&self, bus: u8, devfn: u8, part: Part) -> Self {
        Self { part, parent: self.directory(), bus, devfn, node: self.node }
    }
}

/// Fewer adapters than the instance has leave its last places empty. More are spread evenly.
pub fn functions(profile: Profile, adapters: u8) -> Vec<Function> {
    let instance = Instance::of(profile);
    let bridges = instance.root_buses.len();
    let each = adapters.max(profile.adapters()).div_ceil(bridges as u8);
    let mut functions = Vec::new();
    for (index, &bus) in instance.root_buses.iter().enumerate() {
        let first = index as u8 * each;
        let numbers = first..adapters.min(first + each);
        let first_slot = GPU_SLOT.saturating_sub(numbers.len() as u8);
        let parts = endpoints(&instance, profile.adapter().part_id as u16, numbers);
        let (parent, node) = (format!("sys/devices/pci{DOMAIN}{bus:02x}"), index * 2 / bridges);
        let on_root = |(part, slot): (Part, u8)| Function {
            part,
            parent: parent.clone(),
            bus,
            devfn: slot << 3,
            node,
        };
        if instance.switch.is_some() {
            let last_bus = bus + 2 + parts.len() as u8;
            let root_port = on_root((Part::bridge(bus + 1, last_bus, instance.switch), 0));
            functions.extend(switch(root_port, &parts));
        } else {
            functions.extend(parts.into_iter().zip(first_slot..).map(on_root));
        }
    }
    functions
}

/// What is under one host bridge.
fn endpoints(instance: &Instance, device: u16, adapters: std::ops::Range<u8>) -> Vec<Part> {
    let link = instance.adapter_link;
    let adapter = |number| Part {
        role: Role::Adapter(number),
        vendor: AMAZON,
        device,
        subsystem: device,
        link,
    };
    let gpus = instance.gpus.iter().flat_map(|gpus| {
        let (device, subsystem, link) = (gpus.device, gpus.subsystem, Some(gpus.link));
        let gpu = Part { role: Role::Gpu, vendor: NVIDIA, device, subsystem, link };
        vec![gpu; gpus.per_host_bridge.into()]
    });
    adapters.map(adapter).chain(gpus).collect()
}

/// Under `root_port`: the upstream port, and then a downstream port and a bus for each part.
fn switch(root_port: Function, parts: &[Part]) -> Vec<Function> {
    let inner_bus = root_port.bus + 2;
    let port = Part::bridge(inner_bus, inner_bus + parts.len() as u8, root_port.part.link);
    let upstream = root_port.child(root_port.bus + 1, 0, port);
    let mut functions = Vec::new();
    for (&part, index) in parts.iter().zip(0..) {
        let bus = inner_bus + 1 + index;
        let downstream = upstream.child(inner_bus, index, Part::bridge(bus, bus, part.link));
        functions.extend([downstream.child(bus, 0, part), downstream]);
    }
    functions.extend([root_port, upstream]);
    functions
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use efa_emu::Options;

    use super::*;

    #[test]
    fn any_number_of_adapters_fits_every_profile() {
        for profile in Profile::ALL {
            for adapters in 1..=Options::MAX_ADAPTERS {
                let functions = functions(profile, adapters);
                let number = |function: &Function| match function.part.role {
                    Role::Adapter(number) => Some(number),
                    _ => None,
                };
                assert!(functions.iter().filter_map(number).eq(0..adapters));
                let addresses = BTreeSet::from_iter(functions.iter().map(Function::address));
                assert_eq!(addresses.len(), functions.len());
                let mut bridges = BTreeMap::new();
                for Function { bus, parent, .. } in &functions {
                    assert_eq!(*bridges.entry(bus).or_insert(parent), parent, "{profile:?}");
                }
            }
        }
    }
}
