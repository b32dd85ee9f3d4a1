//! `fid_nic`: the description of a device in `fi_info.nic`.

use std::ffi::{CString, c_void};
use std::mem::offset_of;
use std::net::Ipv6Addr;
use std::sync::{Arc, LazyLock};

use efa_device::{DeviceAttr, PciAddr};
use efa_os::host;

use crate::abi::*;
use crate::boundary::{Errno, Result, non_null};
use crate::object::{FidClass, Object, Ref, fid_class};

#[repr(C)]
pub struct Nic {
    base: fid_nic,
    device: DeviceAttr,
    /// The strings that `base` points to.
    _texts: [CString; 8],
}

impl Nic {
    /// Describes `device`. No pointer is null, because applications use them without checking.
    pub fn open(device: &DeviceAttr) -> Ref<Self> {
        Self::open_at(device, bus_attr(pci_addr(device)))
    }

    fn open_at(device: &DeviceAttr, bus_attr: fi_bus_attr) -> Ref<Self> {
        let texts = texts(device).map(|text| CString::new(text).unwrap_or_default());
        let [name, device_id, device_version, vendor_id, driver, firmware, address, network_type] =
            texts.each_ref().map(|text| text.as_ptr());
        let device_attr =
            fi_device_attr { name, device_id, device_version, vendor_id, driver, firmware };
        let adapter = device.adapter.as_ref();
        let link_attr = fi_link_attr {
            address,
            mtu: device.caps.packet_size,
            speed: adapter.map_or(0, |adapter| adapter.link_speed as usize),
            state: if adapter.is_none_or(|it| it.is_link_up) { FI_LINK_UP } else { FI_LINK_DOWN },
            network_type,
        };
        let base = fid_nic {
            fid: Self::fid(0),
            device_attr: Box::new(device_attr),
            bus_attr: Box::new(bus_attr),
            link_attr: Box::new(link_attr),
            prov_attr: 0,
        };
        Self { base, device: device.clone(), _texts: texts }.into_fid()
    }

    fn close(self: Arc<Self>) {}
}

/// Returns the six strings of `fi_device_attr` and two of `fi_link_attr`, as in the C provider.
fn texts(device: &DeviceAttr) -> [String; 8] {
    let (name, id) = (device.name.clone(), format!("{:#06x}", device.caps.version));
    let Some(adapter) = &device.adapter else {
        let (none, network) = (String::new, device.backend.to_string());
        return [name, id, none(), "0x0000".into(), "efa-rs".into(), none(), none(), network];
    };
    let version = adapter.verbs_abi.map(|abi| abi.to_string()).unwrap_or_default();
    let vendor = format!("{:#x}", adapter.vendor_id);
    let (firmware, address) =
        (adapter.firmware.clone(), format!("EFA-{}", Ipv6Addr::from(adapter.gid)));
    [name, id, version, vendor, "efa".into(), firmware, address, "Ethernet".into()]
}

/// Returns the PCI address that `device` is reported at.
///
/// A software device gives that of the machine's first network controller. The protocol RDMA of
/// NCCL's plug-in does not start unless hwloc finds a function at each NIC's address.
pub fn pci_addr(device: &DeviceAttr) -> Option<PciAddr> {
    static g_controller: LazyLock<Option<PciAddr>> = LazyLock::new(|| {
        host::pci_network_controllers(&host::sysfs_root()).into_iter().min()?.parse().ok()
    });
    device.adapter.as_ref().map_or_else(|| *g_controller, |adapter| adapter.pci)
}

/// Packs a `fi_pci_attr`: a 16-bit domain, then a byte each for bus, device and function.
fn bus_attr(pci: Option<PciAddr>) -> fi_bus_attr {
    let Some(PciAddr { domain, bus, device, function }) = pci else {
        return fi_bus_attr { bus_type: FI_BUS_UNKNOWN, attr: [0; 3] };
    };
    let attr = [domain, u16::from_ne_bytes([bus, device]), u16::from_ne_bytes([function, 0])];
    fi_bus_attr { bus_type: FI_BUS_PCI, attr }
}

/// Returns the PCI bus of a `fid_nic`, which the application or any provider may have made.
pub fn pci_bus(nic: AnyRef) -> Option<u8> {
    // SAFETY: `nic` is a `fid_nic`. The field is read as a `Ptr`, since it may be null or no `Box`.
    let bus_attr: &Ptr<fi_bus_attr> =
        unsafe { nic.as_non_null().byte_add(offset_of!(fid_nic, bus_attr)).cast().as_ref() };
    bus_attr.get().filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| bus.attr[1].to_ne_bytes()[0])
}

fid_class!(Nic, FI_CLASS_NIC);

impl Object for Nic {
    /// Implements `FI_DUP`, which `fi_dupinfo` calls.
    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        if command != FI_DUP {
            return Err(Errno(FI_ENOSYS));
        }
        // SAFETY: the argument of `FI_DUP` is a `struct fid **`.
        let copy = unsafe { argument.cast::<Option<AnyRef>>().as_mut() };
        // Keep the bus: the application may have changed it in hints that libfabric is copying.
        let bus_attr = fi_bus_attr { ..*this.base.bus_attr };
        *non_null(copy, "the pointer for the copy")? =
            Some(Self::open_at(&this.device, bus_attr).as_any());
        Ok(())
    }

    fn describe(&self) -> String {
        let [name, device_id, device_version, vendor_id, driver, firmware, address, network_type] =
            texts(&self.device);
        let fi_link_attr { mtu, speed, state, .. } = *self.base.link_attr;
        let state = if state == FI_LINK_UP { "FI_LINK_UP" } else { "FI_LINK_DOWN" };
        let bus = match pci_addr(&self.device) {
            None => "FI_BUS_UNKNOWN".to_owned(),
            Some(PciAddr { domain, bus, device, function }) => format!(
                "FI_BUS_PCI
            fi_pci_attr:
                domain_id: {domain}
                bus_id: {bus}
                device_id: {device}
                function_id: {function}"
            ),
        };
        format!(
            "    nic:
        fi_device_attr:
            name: {name}
            device_id: {device_id}
            device_version: {device_version}
            vendor_id: {vendor_id}
            driver: {driver}
            firmware: {firmware}
        fi_bus_attr:
            bus_type: {bus}
        fi_link_attr:
            address: {address}
            mtu: {mtu}
            speed: {speed}
            state: {state}
            network_type: {network_type}
"
        )
    }
}
