//! The data transfer calls of a rail group: messages, RMA, and counting writes by immediate data. A
//! write has *landed* once its data is in memory.

use std::ffi::c_void;

use efa_core::{Desc, FiAddr, Flags, Iov, Match, Msg};
use efa_ext::{Layout, RailDesc, RawRails, Segment};

use super::Rails;
use super::mr::RailsMr;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{
    Errno, Out, Result, c_call_count, c_call_int, check_flags, fail, non_null, require,
};
use crate::object::{Fid, Ref};

/// Returns a message's buffer with its descriptor for the first rail.
///
/// # Safety
/// The buffer stays valid, and its region open, until the operation completes.
unsafe fn iov(rails: &Rails, buf: *const u8, len: usize, mr: Fid<RailsMr>) -> Result<Iov> {
    if mr.0.is_none() {
        require(!buf.is_null() || len == 0, FI_EINVAL, "the buffer is NULL")?;
        // SAFETY: `buf` is null only if `len` is 0, and the caller keeps the memory valid.
        return Ok(unsafe { Iov::new(buf, len, Desc::NONE) });
    }
    // SAFETY: only the part in `buf` is posted, which the caller keeps valid and registered.
    let whole = unsafe { RailsMr::of(rails, mr)?.core.iovs() }[0];
    let part = buf.addr().checked_sub(whole.addr()).and_then(|offset| whole.part(offset, len));
    part.ok_or_else(|| fail(FI_EINVAL, "the buffer is not inside the region"))
}

pub unsafe extern "C" fn send(
    rails: Ref<Rails>,
    buf: *const u8,
    len: usize,
    mr: Fid<RailsMr>,
    peer: FiAddr,
    tag: u64,
    context: *mut c_void,
) -> i32 {
    c_call_int(|| {
        // SAFETY: like `fi_tsend`, the call requires `buf` to stay unchanged until it completes.
        let (iovs, msg) = ([unsafe { iov(&rails, buf, len, mr) }?], Msg::to(peer).tag(tag));
        Ok(rails.raw().send(&iovs, msg, context as Context, Flags::COMPLETION)?)
    })
}

pub unsafe extern "C" fn recv(
    rails: Ref<Rails>,
    buf: *mut u8,
    len: usize,
    mr: Fid<RailsMr>,
    peer: FiAddr,
    tag: u64,
    ignore: u64,
    context: *mut c_void,
) -> i32 {
    c_call_int(|| {
        // SAFETY: like `fi_trecv`, the call gives `buf` to the library until it completes.
        let iovs = [unsafe { iov(&rails, buf, len, mr) }?];
        let filter = filter(peer, tag, ignore);
        Ok(rails.raw().recv(&iovs, filter, context as Context, Flags::COMPLETION)?)
    })
}

pub extern "C" fn discard(rails: Ref<Rails>, peer: FiAddr, tag: u64, ignore: u64) -> isize {
    c_call_count(|| Ok(rails.raw().discard_all(filter(peer, tag, ignore))?))
}

fn filter(peer: FiAddr, tag: u64, ignore: u64) -> Match {
    let mut filter = Match::tag(tag).ignore(ignore);
    filter.from = peer.known();
    filter
}

pub extern "C" fn expect(
    rails: Ref<Rails>,
    immediate: u64,
    count: u64,
    context: *mut c_void,
) -> i32 {
    c_call_int(|| Ok(rails.raw().expect(immediate, count, context as Context)?))
}

pub extern "C" fn landed(rails: Ref<Rails>, immediate: u64, count: Out<u64>) -> i32 {
    c_call_int(|| count.put(|| Ok(rails.raw().landed(immediate))))
}

pub extern "C" fn set_landed(rails: Ref<Rails>, immediate: u64, count: u64) -> i32 {
    c_call_int(|| Ok(rails.raw().set_landed(immediate, count)?))
}

pub extern "C" fn cancel(rails: Ref<Rails>, context: *mut c_void) -> i32 {
    c_call_int(|| rails.raw().cancel(context as Context).then_some(()).ok_or(Errno(FI_ENOENT)))
}

pub unsafe extern "C" fn segments(
    rails: Ref<Rails>,
    op: u64,
    transfer: Option<&fi_efa_transfer>,
    segments: Array<fi_efa_segment>,
    count: usize,
) -> i32 {
    let convert = |&fi_efa_segment { local, remote, len }: &_| Segment { local, remote, len };
    // SAFETY: by the header there are `count` segments, whose memory is valid until completion.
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
    // SAFETY: the header gives each array `count` elements, and keeps the pages until completion.
    c_call_int(|| unsafe {
        let pairs = local.read(count)?.iter().zip(remote.read(count)?);
        let indexes = pairs.map(|(&local, &remote)| (local as usize, remote as usize));
        start(&rails, op, transfer, Layout::pages(page_len, indexes))
    })
}

/// # Safety
/// `desc` has `desc_len` bytes, and the local segments stay valid until the transfer completes.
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
    // SAFETY: `desc` has `desc_len` bytes, and only the segments, which stay valid, are accessed.
    let (locals, desc) =
        unsafe { (RailsMr::of(rails, Fid::new(mr))?.core.iovs(), desc.read(desc_len)?) };
    let msg = if flags & FI_REMOTE_CQ_DATA == 0 { Msg::to(peer) } else { Msg::to(peer).data(data) };
    let remote = RailDesc::from_bytes(desc)?;
    Ok(post(&mut rails.raw(), &locals, (&remote, layout), msg, context, Flags::COMPLETION)?)
}
