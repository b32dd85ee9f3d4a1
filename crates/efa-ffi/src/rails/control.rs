//! The control calls of a rail group: addresses, peers and statistics.

use efa_core::FiAddr;
use efa_ext::{EpOps, RailAddr};

use super::Rails;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{Out, c_call_count, c_call_int, fail};
use crate::extensible::Extensible;
use crate::object::Ref;
use crate::stats::put_stats;
use crate::text;

pub extern "C" fn count(rails: Ref<Rails>) -> i32 {
    rails.domains.len() as i32
}

pub unsafe extern "C" fn stats(
    rails: Ref<Rails>,
    rail: usize,
    out: Extensible<fi_efa_stats>,
    size: usize,
) -> i32 {
    c_call_int(|| {
        let stats = rails.raw().rails().get(rail).map(EpOps::stats);
        let stats =
            stats.ok_or_else(|| fail(FI_EINVAL, format_args!("there is no rail {rail}")))?;
        // SAFETY: the header's wrapper passes the size of `*out`.
        unsafe { put_stats(out, size, stats) }
    })
}

pub unsafe extern "C" fn dump(rails: Ref<Rails>, buf: TextMut, len: usize) -> isize {
    // SAFETY: the header makes `len` the size of `buf`.
    c_call_count(|| Ok(unsafe { text::print(buf, len, &rails.raw().dump()) }))
}

pub unsafe extern "C" fn getname(
    rails: Ref<Rails>,
    addr: ArrayMut<u8>,
    len: Option<&mut usize>,
) -> i32 {
    // SAFETY: the header makes `*len` the size of `addr`.
    c_call_int(|| unsafe { text::put_name(addr.0, len, &rails.raw().addr().to_bytes()) })
}

pub unsafe extern "C" fn insert(
    rails: Ref<Rails>,
    addr: Array<u8>,
    len: usize,
    peer: Out<FiAddr>,
) -> i32 {
    c_call_int(|| {
        // SAFETY: the header makes `len` the size of `addr`.
        let addr = RailAddr::from_bytes(unsafe { addr.read(len) }?)?;
        peer.put(|| Ok(rails.raw().insert(&addr)?))
    })
}

pub extern "C" fn remove(rails: Ref<Rails>, peer: FiAddr) -> i32 {
    c_call_int(|| Ok(rails.raw().remove(peer)?))
}
