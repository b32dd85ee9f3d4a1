//! The list of adapters.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::LazyLock;

use efa_emu::{Options, Profile};
use efa_os::host::sysfs_root;
use rustix::io::Errno;

use super::or_errno;
use crate::node::Node;
use crate::{Result, limits, process};
use efa_ibv::sys::*;

#[repr(C)]
pub struct Device {
    raw: ibv_device,
    pub node: Node,
    pub profile: Profile,
}

type List = [*const Device; limits::ADAPTERS + 1];

impl Device {
    fn describe(options: &Options, adapter: u8) -> Result<Self> {
        let (name, dev_name) = (efa_emu::adapter_name(adapter), format!("uverbs{adapter}"));
        let path = |class, name| sysfs_root().join("class").join(class).join(name).into_os_string();
        let raw = ibv_device {
            node_type: IBV_NODE_UNSPECIFIED,
            transport_type: IBV_TRANSPORT_UNSPECIFIED,
            name: text(name.as_bytes())?,
            dev_name: text(dev_name.as_bytes())?,
            dev_path: text(&path("infiniband_verbs", &dev_name).into_vec())?,
            ibdev_path: text(&path("infiniband", &name).into_vec())?,
            ..Default::default()
        };
        Ok(Self { raw, node: Node::new(options.host, adapter), profile: options.profile })
    }

    pub fn caps(&self) -> u32 {
        let write =
            EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE | EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV;
        let rdma = match self.profile {
            Profile::None => 0,
            Profile::Read | Profile::P4d => EFADV_DEVICE_ATTR_CAPS_RDMA_READ,
            _ => EFADV_DEVICE_ATTR_CAPS_RDMA_READ | write,
        };
        EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID | rdma
    }
}

/// A C string in an array.
pub fn text<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    if bytes.len() >= N {
        report!("{} is too long for libibverbs", String::from_utf8_lossy(bytes));
        return Err(Errno::NAMETOOLONG);
    }
    Ok(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

fn devices() -> Result<&'static [Device]> {
    static g_devices: LazyLock<Result<Vec<Device>>> = LazyLock::new(|| {
        let options = process::options()?;
        (0..options.adapters).map(|adapter| Device::describe(options, adapter)).collect()
    });
    g_devices.as_deref().map_err(|error| *error)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Option<&mut c_int>) -> *mut List {
    if let Some(count) = count {
        *count = devices().map_or(0, |devices| devices.len() as c_int);
    }
    let list =
        |all: &[Device]| std::array::from_fn(|at| all.get(at).map_or(ptr::null(), ptr::from_ref));
    or_errno(devices().map(|all| Box::into_raw(Box::new(list(all)))), ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_list: Option<Box<List>>) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: &Device) -> *const c_char {
    device.raw.name.as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(device: &Device) -> c_int {
    device.node.adapter() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: &Device) -> u64 {
    device.node.0.to_be()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    static g_path: LazyLock<CString> = LazyLock::new(|| {
        CString::new(sysfs_root().into_os_string().into_vec()).unwrap_or_default()
    });
    g_path.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}
