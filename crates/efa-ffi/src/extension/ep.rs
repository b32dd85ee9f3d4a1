//! The entry points of `struct fi_efa_ops_ep`.

use std::ffi::c_void;

use efa_ext::EpOps;
use efa_rdm::RawEp;

use crate::abi::extensions::fi_efa_stats;
use crate::abi::*;
use crate::boundary::{Out, Result, c_call_count, c_call_int, fail, require};
use crate::ep::Ep;
use crate::ep_type::RdmOrDirect;
use crate::extensible::Extensible;
use crate::object::Fid;
use crate::stats::put_stats;
use crate::text;

/// Runs `action` on the raw endpoint. Fails unless `ep` is an enabled `FI_EP_RDM` of `efa`.
pub fn with_rdm<T>(ep: &Fid<Ep>, action: impl FnOnce(&mut RawEp) -> T) -> Result<T> {
    ep.get("ep")?.with(|raw| match raw {
        RdmOrDirect::Rdm(raw) => Ok(action(raw)),
        _ => Err(fail(FI_EOPNOTSUPP, "only FI_EP_RDM of the fabric efa has this extension")),
    })?
}

pub unsafe extern "C" fn stats(ep: Fid<Ep>, out: Extensible<fi_efa_stats>, size: usize) -> i32 {
    // SAFETY: the header's wrapper passes the size of `*out`.
    c_call_int(|| unsafe { put_stats(out, size, with_rdm(&ep, |raw| raw.stats())?) })
}

pub unsafe extern "C" fn dump(ep: Fid<Ep>, buf: TextMut, len: usize) -> isize {
    // SAFETY: the header makes `len` the size of `buf`.
    c_call_count(|| Ok(unsafe { text::print(buf, len, &with_rdm(&ep, |raw| raw.dump())?) }))
}

pub extern "C" fn count_immediates(ep: Fid<Ep>) -> i32 {
    c_call_int(|| {
        let has_queue = ep.get("ep")?.has_rx_cq();
        require(has_queue, FI_ENOCQ, "expectations complete on a queue for FI_RECV")?;
        with_rdm(&ep, RawEp::count_immediates)
    })
}

pub extern "C" fn expect(ep: Fid<Ep>, immediate: u64, count: u64, context: *mut c_void) -> i32 {
    c_call_int(|| Ok(with_rdm(&ep, |raw| raw.expect(immediate, count, context as Context))??))
}

pub extern "C" fn landed(ep: Fid<Ep>, immediate: u64, count: Out<u64>) -> i32 {
    c_call_int(|| count.put(|| with_rdm(&ep, |raw| raw.landed(immediate))))
}

pub extern "C" fn set_landed(ep: Fid<Ep>, immediate: u64, count: u64) -> i32 {
    c_call_int(|| Ok(with_rdm(&ep, |raw| raw.set_landed(immediate, count))??))
}
