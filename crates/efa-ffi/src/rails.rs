//! `fid_efa_rails`: a rail group, which uses several devices as one thread-safe endpoint.

pub mod control;
pub mod mr;
pub mod post;
pub mod read;

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use efa_core::Domain;
use efa_core::internal::RawEndpoint;
use efa_ext::{Place, RawRails};
use efa_rdm::EpAttr;

use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{Out, Result, c_call_int, check_flags, require};
use crate::extensible::read_attr;
use crate::fabric::Fabric;
use crate::lock::lock;
use crate::object::{Extension, Fid, FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

#[repr(C)]
pub struct Rails {
    base: fid_efa_rails,
    raw: Mutex<RawRails>,
    /// The domain of each rail, readable without locking `raw`.
    pub domains: Vec<Domain>,
    wait: Wait,
    /// For each thread, the messages of the error completions that it read last.
    err_texts: Mutex<BTreeMap<usize, Vec<CString>>>,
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
        c_call_int(|| {
            // SAFETY: by the header `*attr` has `size` bytes, and zero is valid for each field.
            let (fabric, attr) = (fabric.get("fabric")?, unsafe { read_attr(attr, size) }?);
            check_flags(attr.flags | u64::from(attr.reserved), 0)?;
            let (domains, mut wait) = (choose(&fabric.core, &attr)?, Wait::new(attr.wait_obj)?);
            let ep_attr = EpAttr::default().may_sleep(wait.waiter().is_some());
            let raw = RawRails::open(&domains, &ep_attr)?;
            if let Wait::Sleep(waiter) = &mut wait {
                *waiter = raw.waiter().clone();
            }
            let (fid, ops) = (Self::fid(context as Context), fabric.tables.rails_ops.table);
            let (base, err_texts) = (fid_efa_rails { fid, ops }, Mutex::default());
            let (raw, fabric) = (Mutex::new(raw), fabric.to_arc());
            rails.put(|| Ok(Self { base, raw, domains, wait, err_texts, fabric }.into_fid()))
        })
    }

    fn close(self: Arc<Self>) {}

    fn raw(&self) -> MutexGuard<'_, RawRails> {
        lock(&self.raw)
    }
}

fn choose(fabric: &efa_core::Fabric, attr: &fi_efa_rails_attr) -> Result<Vec<Domain>> {
    let Some(names) = attr.devices.get() else {
        let place = attr.place.get().map_or(Ok(Place::Anywhere), |text| text.parse())?;
        return Ok(place.nearest(fabric)?);
    };
    require(attr.place.get().is_none(), FI_EINVAL, "give a place or devices, not both")?;
    names.split(',').map(|name| Ok(Domain::open(fabric, Some(name.trim()))?)).collect()
}

fid_class!(Rails, FI_EFA_CLASS_RAILS);

impl Object for Rails {
    fn extensions(&self) -> &[Extension] {
        std::slice::from_ref(&self.fabric.tables.rails_ops)
    }

    fn linger(&self) -> Result {
        Ok(self.raw().linger()?)
    }

    fn wait(&self) -> Option<&Wait> {
        Some(&self.wait)
    }
}
