//! `fid_efa_rails`: a rail group. Any number of threads may use one.

pub mod inspect;
pub mod peers;
pub mod post;
pub mod read;
pub mod transfer;

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use efa_core::internal::RawEndpoint;
use efa_ext::{Domain, EpAttr, Place, RawRails};

use crate::abi::*;
use crate::boundary::guard_int;
use crate::errno::{Result, check_flags, require};
use crate::extension::{Extension, Fid, read_attr, tables};
use crate::fabric::Fabric;
use crate::guarded::lock;
use crate::object::{self, Object, Ref};
use crate::wait::Wait;

#[repr(C)]
pub struct Rails {
    head: fid_efa_rails,
    raw: Mutex<RawRails>,
    /// Those of `raw`, with no lock.
    pub domains: Vec<Domain>,
    wait: Wait,
    /// The texts of the failures that each thread has read last.
    texts: Mutex<BTreeMap<usize, Vec<CString>>>,
    pub fabric: Arc<Fabric>,
}

impl Rails {
    pub unsafe extern "C" fn open(
        fabric: Fid<Fabric>,
        attr: Array<fi_efa_rails_attr>,
        size: usize,
        rails: Out<Ref<Self>>,
        context: *mut c_void,
    ) -> i32 {
        guard_int(|| {
            // SAFETY: `size` is its size, and zeros are null pointers.
            let (fabric, attr) = (fabric.get("fabric")?, unsafe { read_attr(attr, size) }?);
            check_flags(attr.flags | u64::from(attr.reserved), 0)?;
            let (domains, mut wait) = (choose(&fabric.core, &attr)?, Wait::new(attr.wait_obj)?);
            let ep_attr = EpAttr::default().may_sleep(wait.waiter().is_some());
            let raw = RawRails::open(&domains, &ep_attr)?;
            if let Wait::Sleep(waiter) = &mut wait {
                *waiter = raw.waiter().clone();
            }
            let (fid, ops) = (Self::fid(context as Context), tables::FI_EFA_RAILS_OPS.table);
            let (head, texts) = (fid_efa_rails { fid, ops }, Mutex::default());
            let (raw, fabric) = (Mutex::new(raw), fabric.share());
            rails.put(|| Ok(Self { head, raw, domains, wait, texts, fabric }.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    fn raw(&self) -> MutexGuard<'_, RawRails> {
        lock(&self.raw)
    }
}

fn choose(fabric: &efa_ext::Fabric, attr: &fi_efa_rails_attr) -> Result<Vec<Domain>> {
    let Some(names) = attr.devices.get() else {
        let place = attr.place.get().map_or(Ok(Place::Anywhere), |text| text.parse())?;
        return Ok(place.nearest(fabric)?);
    };
    require(attr.place.get().is_none(), FI_EINVAL, "give a place or devices, not both")?;
    names.split(',').map(|name| Ok(Domain::open(fabric, Some(name.trim()))?)).collect()
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Rails {
    const CLASS: usize = FI_EFA_CLASS_RAILS;
    const CLOSE: fn(Arc<Self>) = Self::close;
    const EXTENSIONS: &[Extension] = &[tables::FI_EFA_RAILS_OPS];

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Rails>();
        &g_fid_ops
    }

    fn linger(&self) -> Result {
        Ok(self.raw().linger()?)
    }

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: by the caller.
        unsafe { this.wait.control(command, argument) }
    }
}
