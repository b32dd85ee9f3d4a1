//! The messages and the immediate counters of a rail group.

use std::ffi::c_void;

use efa_core::{Desc, FiAddr, Flags, Iov, Match, Msg};

use super::Rails;
use super::mr::RailsMr;
use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call_count, c_call_int, fail, require};
use crate::object::{Fid, Ref};

/// A message's buffer, as the first rail knows it.
///
/// # Safety
/// As for [`Iov::new`].
unsafe fn iov(rails: &Rails, buf: *const u8, len: usize, mr: Fid<RailsMr>) -> Result<Iov> {
    if mr.0.is_none() {
        require(!buf.is_null() || len == 0, FI_EINVAL, "the buffer is NULL")?;
        // SAFETY: by the caller.
        return Ok(unsafe { Iov::new(buf, len, Desc::NONE) });
    }
    // SAFETY: by the caller, for the part that is used.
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
        // SAFETY: it is kept as fi_tagged(3) demands.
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
        // SAFETY: it is kept as fi_tagged(3) demands.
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
