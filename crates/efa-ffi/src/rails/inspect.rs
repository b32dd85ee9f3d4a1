//! Looking into a rail group.

use efa_ext::EpOps;

use super::Rails;
use crate::abi::*;
use crate::boundary::{guard_count, guard_int};
use crate::errno::fail;
use crate::extension::Growing;
use crate::extension::ep::put_stats;
use crate::object::Ref;
use crate::text;

pub extern "C" fn count(rails: Ref<Rails>) -> i32 {
    rails.domains.len() as i32
}

pub unsafe extern "C" fn stats(
    rails: Ref<Rails>,
    rail: usize,
    out: Growing<fi_efa_stats>,
    size: usize,
) -> i32 {
    guard_int(|| {
        let stats = rails.raw().rails().get(rail).map(EpOps::stats);
        let stats =
            stats.ok_or_else(|| fail(FI_EINVAL, format_args!("there is no rail {rail}")))?;
        // SAFETY: `size` is its size.
        unsafe { put_stats(out, size, stats) }
    })
}

pub unsafe extern "C" fn dump(rails: Ref<Rails>, buf: Chars, len: usize) -> isize {
    // SAFETY: `len` is its length.
    guard_count(|| Ok(unsafe { text::print(buf, len, &rails.raw().dump()) }))
}
