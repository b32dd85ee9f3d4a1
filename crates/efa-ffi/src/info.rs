//! `fi_getinfo`: one entry for each endpoint type and device that satisfies the hints.

mod address;
mod hints;
mod mr_mode;
mod prov_info;

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use efa_core::{Fabric, MemoryKind};

use self::address::Addresses;
use self::prov_info::ProvInfo;
use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, fail};
use crate::ep_type::EpType;
use crate::libfabric::{self, Libfabric};

/// An owned list of `fi_info`. libfabric allocates it, since only it knows the structures' sizes.
struct Info {
    first: NonNull<fi_info>,
    libfabric: &'static Libfabric,
}

impl Info {
    /// Allocates one entry, with all its attribute structures zeroed.
    fn construct() -> Result<Self> {
        let libfabric = libfabric::get().ok_or(Errno(FI_ENOSYS))?;
        // SAFETY: `fi_dupinfo` accepts null, and then allocates an empty entry.
        let first = NonNull::new(unsafe { (libfabric.dupinfo)(ptr::null()) });
        Ok(Self { first: first.ok_or(Errno(FI_ENOMEM))?, libfabric })
    }

    fn first(&mut self) -> &mut fi_info {
        // SAFETY: `first` is a valid entry that `self` owns, so `&mut self` makes it unique.
        unsafe { self.first.as_mut() }
    }

    /// Fills the two fields that libfabric 2.5 added to `fi_domain_attr`. As in the C provider, they
    /// have the limit of hardware counters, unless there are none or the hints ask for more.
    fn set_cntr_limits(&mut self, prov: ProvInfo<'_>, hints: Option<&fi_info>) {
        const OFFSET: usize = 208;
        let attr = self.first().domain_attr.as_ptr();
        if prov.api_version < version(2, 5) || attr.is_null() {
            return;
        }
        let hint = hints.map(|hints| hints.domain_attr.as_ptr()).filter(|hint| !hint.is_null());
        // SAFETY: libfabric accepts API 2.5 only if it has these fields, and it allocated `attr`.
        // Hints of that API have them too.
        unsafe {
            let asked = hint.map_or([0; 2], |hint| hint.byte_add(OFFSET).cast::<[u64; 2]>().read());
            let limit = prov.hw_cntrs().map(|adapter| adapter.max_cntr_value);
            let limit = limit.filter(|&limit| asked[0].max(asked[1]) <= limit).unwrap_or(u64::MAX);
            attr.byte_add(OFFSET).cast::<[u64; 2]>().write([limit; 2]);
        }
    }

    fn into_raw(self) -> *mut fi_info {
        ManuallyDrop::new(self).first.as_ptr()
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: `self` owns the list. Its NIC has a `close`, and the rest is from `malloc`.
        unsafe { (self.libfabric.freeinfo)(self.first.as_ptr()) };
    }
}

pub extern "C" fn getinfo(
    api_version: u32,
    node: Text,
    service: Text,
    flags: u64,
    hints: Option<&fi_info>,
    list: Out<*mut fi_info>,
) -> isize {
    c_call(|| {
        if flags & FI_PROV_ATTR_ONLY != 0 {
            return list.put(|| Ok(Info::construct()?.into_raw()));
        }
        let addresses = Addresses::new(&node, &service, flags, hints).map_err(mismatch)?;
        let fabric = libfabric::settings().and_then(Fabric::open);
        let fabric = fabric.map_err(|error| fail(FI_ENODATA, error))?;
        list.put(|| Ok(matching(&fabric, api_version, hints, &addresses)?.into_raw()))
    })
}

/// Logs an unmet hint. Applications try several sets of hints, so this is not a warning.
fn mismatch(why: String) -> Errno {
    tracing::info!("the hints cannot be met: {why}");
    Errno(FI_ENODATA)
}

fn matching(
    fabric: &Fabric,
    api_version: u32,
    hints: Option<&fi_info>,
    addresses: &Addresses,
) -> Result<Info> {
    let settings = fabric.settings();
    // Only an application that asks for `FI_HMEM`, or for everything, pays for loading the runtimes.
    let asks = |hints: &fi_info| (hints.caps | hints::side_caps(hints)) & FI_HMEM != 0;
    let explain = |why: &_| tracing::info!("there is no accelerator: {why}");
    let has_accelerator =
        hints.is_none_or(asks) && MemoryKind::accelerators().inspect_err(explain).is_ok();
    let all =
        EpType::ALL.into_iter().flat_map(|it| fabric.devices().map(move |device| (it, device)));
    let mut list = None::<Info>;
    // Each entry goes to the front of the list.
    for (ep_type, device) in Vec::from_iter(all).into_iter().rev() {
        // Programs that always ask, such as NCCL's plug-in, can still start on a software device.
        let is_granted = has_accelerator || (hints.is_some_and(asks) && device.adapter.is_none());
        let has_hmem = is_granted && ep_type.supports_hmem(device);
        let prov = ProvInfo { ep_type, device, settings, api_version, has_hmem };
        let mut info = Info::construct()?;
        prov.fill(info.first(), addresses.dest)?;
        info.set_cntr_limits(prov, hints);
        let narrow = |hints| hints::narrow(prov, info.first(), hints);
        match hints::select(prov, addresses.src, hints).and_then(|()| hints.map_or(Ok(()), narrow))
        {
            Ok(()) => {
                mr_mode::translate(prov, info.first());
                info.first().next = list.map_or(ptr::null_mut(), Info::into_raw);
                list = Some(info);
            }
            Err(why) => {
                mismatch(format!("{why} ({}, {})", prov.ep_type.fabric_name(), prov.domain_name()));
            }
        }
    }
    list.ok_or(Errno(FI_ENODATA))
}
