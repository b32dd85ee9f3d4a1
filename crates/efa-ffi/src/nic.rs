//! `fid_nic`: the description of a device that hangs on an `fi_info`.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use efa_ext::Backend;
use efa_ext::device::DeviceAttr;

use crate::abi::*;
use crate::errno::{Errno, Result, given};
use crate::object::{self, Object, Ref};

#[repr(C)]
pub struct Nic {
    head: fid_nic,
    device: DeviceAttr,
    /// What `head` points to.
    _texts: [CString; 5],
}

impl Nic {
    /// No pointer in it is null, since callers follow them without looking.
    pub fn open(device: &DeviceAttr) -> Ref<Self> {
        let texts = texts(device).map(|text| CString::new(text).unwrap_or_default());
        let [name, device_id, vendor_id, driver, network_type] =
            texts.each_ref().map(|text| text.as_ptr());
        let (unknown, mtu) = (c"".as_ptr(), device.caps.packet_size);
        let (device_version, firmware, address) = (unknown, unknown, unknown);
        let device_attr =
            fi_device_attr { name, device_id, device_version, vendor_id, driver, firmware };
        let link_attr = fi_link_attr { address, mtu, speed: 0, state: FI_LINK_UP, network_type };
        let head = fid_nic {
            fid: Self::fid(0),
            device_attr: Box::new(device_attr),
            bus_attr: Box::new(fi_bus_attr { bus_type: FI_BUS_UNKNOWN, attr: [0; 3] }),
            link_attr: Box::new(link_attr),
            prov_attr: 0,
        };
        Self { head, device: device.clone(), _texts: texts }.publish()
    }

    fn close(self: Arc<Self>) {}
}

/// The name, device id, vendor id, driver and network type.
fn texts(device: &DeviceAttr) -> [String; 5] {
    let (name, id) = (device.name.clone(), format!("{:#06x}", device.caps.version));
    match device.backend {
        Backend::Verbs => [name, id, "0x1d0f".into(), "efa".into(), "Ethernet".into()],
        software => [name, id, "0x0000".into(), "efa-rs".into(), software.to_string()],
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Nic {
    const CLASS: usize = FI_CLASS_NIC;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Nic>();
        &g_fid_ops
    }

    /// `fi_dupinfo` asks for `FI_DUP`.
    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        if command != FI_DUP {
            return Err(Errno(FI_ENOSYS));
        }
        // SAFETY: by the caller.
        let copy = unsafe { argument.cast::<*const c_void>().as_mut() };
        *given(copy, "the pointer for the copy")? = Self::open(&this.device).as_ptr();
        Ok(())
    }

    fn describe(&self) -> String {
        let [name, device_id, vendor_id, driver, network_type] = texts(&self.device);
        let mtu = self.head.link_attr.mtu;
        format!(
            "    nic:
        fi_device_attr:
            name: {name}
            device_id: {device_id}
            vendor_id: {vendor_id}
            driver: {driver}
        fi_bus_attr:
            bus_type: FI_BUS_UNKNOWN
        fi_link_attr:
            mtu: {mtu}
            state: FI_LINK_UP
            network_type: {network_type}
"
        )
    }
}
