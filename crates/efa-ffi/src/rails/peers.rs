//! The addresses of rail groups.

use efa_ext::{FiAddr, RailAddr};

use super::Rails;
use crate::abi::*;
use crate::boundary::guard_int;
use crate::object::Ref;
use crate::text;

pub unsafe extern "C" fn getname(
    rails: Ref<Rails>,
    addr: Room<u8>,
    len: Option<&mut usize>,
) -> i32 {
    // SAFETY: `len` is its length.
    guard_int(|| unsafe { text::put_name(addr.0, len, &rails.raw().addr().to_bytes()) })
}

pub unsafe extern "C" fn insert(
    rails: Ref<Rails>,
    addr: Array<u8>,
    len: usize,
    peer: Out<FiAddr>,
) -> i32 {
    guard_int(|| {
        // SAFETY: `len` is its length.
        let addr = RailAddr::from_bytes(unsafe { addr.read(len) }?)?;
        peer.put(|| Ok(rails.raw().insert(&addr)?))
    })
}

pub extern "C" fn remove(rails: Ref<Rails>, peer: FiAddr) -> i32 {
    guard_int(|| Ok(rails.raw().remove(peer)?))
}
