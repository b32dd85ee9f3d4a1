//! The writes and reads of a rail group.

use efa_core::{Flags, Msg};
use efa_ext::{Layout, RailDesc, RawRails, Segment};

use super::Rails;
use super::mr::RailsMr;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{Result, c_call_int, check_flags, fail, non_null};
use crate::object::{Fid, Ref};

pub unsafe extern "C" fn segments(
    rails: Ref<Rails>,
    op: u64,
    transfer: Option<&fi_efa_transfer>,
    segments: Array<fi_efa_segment>,
    count: usize,
) -> i32 {
    let convert = |&fi_efa_segment { local, remote, len }: &_| Segment { local, remote, len };
    // SAFETY: it has `count` elements, and the rest is by the header.
    c_call_int(|| unsafe {
        start(&rails, op, transfer, segments.read(count)?.iter().map(convert).collect())
    })
}

pub unsafe extern "C" fn pages(
    rails: Ref<Rails>,
    op: u64,
    transfer: Option<&fi_efa_transfer>,
    page_len: usize,
    local: Array<u32>,
    remote: Array<u32>,
    count: usize,
) -> i32 {
    // SAFETY: each has `count` elements, and the rest is by the header.
    c_call_int(|| unsafe {
        let pairs = local.read(count)?.iter().zip(remote.read(count)?);
        let indexes = pairs.map(|(&local, &remote)| (local as usize, remote as usize));
        start(&rails, op, transfer, Layout::pages(page_len, indexes))
    })
}

/// # Safety
/// The descriptor has its length, and the segments are kept as fi_rma(3) demands of a buffer.
unsafe fn start(
    rails: &Rails,
    op: u64,
    transfer: Option<&fi_efa_transfer>,
    layout: Layout,
) -> Result {
    let fi_efa_transfer { mr, peer, desc, desc_len, flags, data, context } =
        *non_null(transfer, "the transfer")?;
    check_flags(flags, if op == FI_WRITE { FI_REMOTE_CQ_DATA } else { 0 })?;
    let post = match op {
        FI_WRITE => RawRails::write,
        FI_READ => RawRails::read,
        _ => return Err(fail(FI_EINVAL, "a transfer is FI_WRITE or FI_READ")),
    };
    // SAFETY: by the caller.
    let (locals, desc) =
        unsafe { (RailsMr::of(rails, Fid::new(mr))?.core.iovs(), desc.read(desc_len)?) };
    let msg = if flags & FI_REMOTE_CQ_DATA == 0 { Msg::to(peer) } else { Msg::to(peer).data(data) };
    let remote = RailDesc::from_bytes(desc)?;
    Ok(post(&mut rails.raw(), &locals, (&remote, layout), msg, context, Flags::COMPLETION)?)
}
