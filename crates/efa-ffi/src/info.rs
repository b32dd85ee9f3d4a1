//! `fi_getinfo`: one entry for each device that can do what the hints ask.

mod hints;
mod offer;

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use efa_ext::device::DeviceAttr;
use efa_ext::{Addr, Fabric, Settings};

use self::hints::Verdict;
pub use self::hints::narrow_caps;
pub use self::offer::MAX_MSG_SIZE;
use crate::abi::*;
use crate::boundary::guard;
use crate::errno::{Errno, Result, fail};
use crate::host::{self, Host};

/// A list of `fi_info`. The host allocates it, since only the host knows how long its parts are.
struct Info {
    first: NonNull<fi_info>,
    host: &'static Host,
}

impl Info {
    /// One entry, with all its attributes there and zero.
    fn construct() -> Result<Self> {
        let host = host::get().ok_or(Errno(FI_ENOSYS))?;
        // SAFETY: a copy of null is an empty entry.
        let first = NonNull::new(unsafe { (host.dupinfo)(ptr::null()) });
        Ok(Self { first: first.ok_or(Errno(FI_ENOMEM))?, host })
    }

    fn first(&mut self) -> &mut fi_info {
        // SAFETY: the list is ours.
        unsafe { self.first.as_mut() }
    }

    fn into_raw(self) -> *mut fi_info {
        ManuallyDrop::new(self).first.as_ptr()
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and all that hangs on it came from `malloc` or is an object.
        unsafe { (self.host.freeinfo)(self.first.as_ptr()) };
    }
}

/// An endpoint has no port, so the service means nothing.
pub extern "C" fn getinfo(
    api_version: u32,
    node: Text,
    _service: Text,
    flags: u64,
    hints: Option<&fi_info>,
    list: Out<*mut fi_info>,
) -> isize {
    guard(|| {
        if flags & FI_PROV_ATTR_ONLY != 0 {
            return list.put(|| Ok(Info::construct()?.into_raw()));
        }
        if api_version < version(1, 5) {
            return Err(mismatch("the API version is below 1.5".into()));
        }
        let dest = destination(&node, flags, hints).map_err(mismatch)?;
        let fabric = Settings::from_env().and_then(Fabric::open);
        let fabric = fabric.map_err(|error| fail(FI_ENODATA, error))?;
        list.put(|| Ok(matching(&fabric, hints, dest)?.into_raw()))
    })
}

/// Programs try one set of hints after another, so this is no warning.
fn mismatch(why: String) -> Errno {
    tracing::info!("the hints cannot be met: {why}");
    Errno(FI_ENODATA)
}

fn destination(node: &Text, flags: u64, hints: Option<&fi_info>) -> Verdict<Option<RawAddr>> {
    let hinted = hints.filter(|hints| hints.dest_addrlen > 0);
    if hints.is_some_and(|hints| hints.src_addrlen > 0) {
        return Err("an endpoint cannot choose its address".into());
    }
    if hinted.is_some_and(|hints| hints.dest_addrlen != Addr::LEN) {
        return Err(format!("dest_addrlen is not {}", Addr::LEN));
    }
    match node.get() {
        Some(_) if flags & FI_SOURCE != 0 => Err("an endpoint cannot choose its address".into()),
        Some(node) => Ok(Some(node.parse::<Addr>().map_err(|why| why.to_string())?.to_bytes())),
        None => Ok(hinted.and_then(|hints| hints.dest_addr.get().copied())),
    }
}

fn matching(fabric: &Fabric, hints: Option<&fi_info>, dest: Option<RawAddr>) -> Result<Info> {
    let mut list = None::<Info>;
    let devices: Vec<&DeviceAttr> = fabric.devices().collect();
    for device in devices.into_iter().rev() {
        let mut info = Info::construct()?;
        offer::fill(info.first(), device, fabric.settings(), dest)?;
        match hints.map_or(Ok(()), |hints| hints::narrow(info.first(), hints)) {
            Ok(()) => {
                info.first().next = list.map_or(ptr::null_mut(), Info::into_raw);
                list = Some(info);
            }
            Err(why) => _ = mismatch(format!("{why} (device {})", device.name)),
        }
    }
    list.ok_or(Errno(FI_ENODATA))
}
