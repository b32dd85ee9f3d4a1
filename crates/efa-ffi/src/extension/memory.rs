//! The entry points that allocate memory which peers on this host map.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use efa_core::internal::Allocation;

use crate::abi::*;
use crate::boundary::{Out, c_call_int, fail};
use crate::fabric::Fabric;
use crate::lock::lock;
use crate::object::Fid;

/// By address. They belong to the process, and so outlive the fabric that they came from.
static g_allocations: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

pub extern "C" fn alloc(fabric: Fid<Fabric>, len: usize, buf: Out<*mut c_void>) -> c_int {
    c_call_int(|| {
        fabric.get("fabric")?;
        buf.put(|| {
            let allocation = Allocation::construct(len, true)?;
            let start = allocation.start();
            lock(&g_allocations).insert(start.addr(), allocation);
            Ok(start.cast())
        })
    })
}

pub extern "C" fn release(fabric: Fid<Fabric>, buf: *mut c_void) -> c_int {
    c_call_int(|| {
        fabric.get("fabric")?;
        let allocation = lock(&g_allocations).remove(&buf.addr());
        let why = "the address is not one from fi_fabric_efa_mem_alloc, or is freed already";
        if allocation.is_some() || buf.is_null() { Ok(()) } else { Err(fail(FI_EINVAL, why)) }
    })
}
