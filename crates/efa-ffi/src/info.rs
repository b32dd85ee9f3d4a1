//! `fi_getinfo`: one entry for each kind of endpoint and device that can do what the hints ask.

mod address;
mod caps;
mod hints;
mod mr_mode;
mod offer;
mod select;

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use efa_ext::{Fabric, MemoryKind};

use self::address::Addresses;
pub use self::caps::narrow_caps;
use self::offer::Offer;
use crate::abi::*;
use crate::boundary::guard;
use crate::errno::{Errno, Result, fail};
use crate::host::{self, Host};
use crate::kind::Kind;
use crate::provider;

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

    /// Says that counters have 64 bits, in the two fields that end the structure of libfabric 2.5.
    fn set_cntr_limits(&mut self, api_version: u32) {
        const OFFSET: usize = 208;
        let attr = self.first().domain_attr.as_ptr();
        if api_version >= version(2, 5) && !attr.is_null() {
            // SAFETY: the host made it, and accepts no API version beyond its own.
            unsafe { attr.byte_add(OFFSET).cast::<[u64; 2]>().write([u64::MAX; 2]) };
        }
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

pub extern "C" fn getinfo(
    api_version: u32,
    node: Text,
    service: Text,
    flags: u64,
    hints: Option<&fi_info>,
    list: Out<*mut fi_info>,
) -> isize {
    guard(|| {
        if flags & FI_PROV_ATTR_ONLY != 0 {
            return list.put(|| Ok(Info::construct()?.into_raw()));
        }
        let addresses = Addresses::new(&node, &service, flags, hints).map_err(mismatch)?;
        let fabric = provider::settings().and_then(Fabric::open);
        let fabric = fabric.map_err(|error| fail(FI_ENODATA, error))?;
        list.put(|| Ok(matching(&fabric, api_version, hints, &addresses)?.into_raw()))
    })
}

/// Programs try one set of hints after another, so this is no warning.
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
    // Only a program that asks pays for loading the driver.
    let has_cuda = hints.is_some_and(|hints| (hints.caps | hints::side_caps(hints)) & FI_HMEM != 0);
    if has_cuda {
        MemoryKind::Cuda.check().map_err(|why| mismatch(why.to_string()))?;
    }
    let offer = |kind: Kind, device| Offer {
        kind,
        device,
        settings,
        api_version,
        has_hmem: has_cuda && kind.takes_hmem(device),
    };
    let offers = |kind| fabric.devices().map(move |device| offer(kind, device));
    let offers: Vec<_> = Kind::ALL.into_iter().flat_map(offers).collect();
    let mut list = None::<Info>;
    for offer in offers.into_iter().rev() {
        let mut info = Info::construct()?;
        offer.fill(info.first(), addresses.dest)?;
        info.set_cntr_limits(api_version);
        let narrow = |hints| hints::narrow(offer, info.first(), hints);
        match select::check(offer, addresses.src, hints).and_then(|()| hints.map_or(Ok(()), narrow))
        {
            Ok(()) => {
                mr_mode::translate(offer, info.first());
                info.first().next = list.map_or(ptr::null_mut(), Info::into_raw);
                list = Some(info);
            }
            Err(why) => {
                mismatch(format!("{why} ({}, {})", offer.kind.fabric_name(), offer.domain_name()));
            }
        }
    }
    list.ok_or(Errno(FI_ENODATA))
}
