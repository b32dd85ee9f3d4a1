//! The entry points of fi_rma(3).

use efa_core::internal::Iovs;
use efa_core::{FiAddr, Flags, IOV_LIMIT, Msg, RmaIov};
use smallvec::SmallVec;

use super::post::{
    Buffers, EnabledEp, RawOps, Single, Vector, bytes, calls, check_count, directional_ops,
};
use crate::abi::*;
use crate::boundary::{Result, non_null};

directional_ops! {
    R: RawOps;
    fi_ops_rma: fi_ops_rma::failing::<FI_EOPNOTSUPP>();
    tx: read readv readmsg write writev writemsg inject writedata injectdata;
    rx:
}

impl<R: RawOps, const LOCKED: bool> EnabledEp<R, LOCKED> {
    /// # Safety
    /// The arrays have their counts, and the memory stays valid until the operation completes.
    #[inline(always)]
    unsafe fn rma<const IS_READ: bool>(
        &self,
        (buffers, target): (impl Buffers, impl Target),
        msg: Msg,
        context: Context,
        flags: Flags,
    ) -> Result {
        // SAFETY: the caller keeps the local memory valid, and gives its arrays their counts.
        let iovs = unsafe { buffers.iovs(1) }?;
        // SAFETY: an array of remote ranges has the count that comes with it.
        let ranges = unsafe { target.ranges(iovs.as_ref().total(), 1) }?;
        let (iovs, ranges) = (iovs.as_ref(), ranges.as_ref());
        self.call(
            #[inline(always)]
            |raw| match IS_READ {
                // The default flags may have `FI_INJECT`, which does not apply to a read.
                true => raw.read(iovs, ranges, Msg::to(msg.to), context, flags - Flags::INJECT),
                false => raw.write(iovs, ranges, msg, context, flags),
            },
        )
    }

    /// # Safety
    /// The arrays have their counts, and the memory stays valid until the operation completes.
    #[inline]
    unsafe fn rma_msg<const IS_READ: bool>(&self, args: Option<&fi_msg_rma>, flags: u64) -> Result {
        let args = non_null(args, "msg")?;
        let (msg, flags) = self.tx.for_rma_msg(Msg::to(FiAddr(args.addr)), args.data, flags)?;
        let buffers = Vector(args.msg_iov, args.desc, args.iov_count);
        let memory = (buffers, RemoteIovs(args.rma_iov, args.rma_iov_count));
        // SAFETY: the arrays and their counts come unchanged from the application's `fi_msg_rma`.
        unsafe { self.rma::<IS_READ>(memory, msg, args.context, flags) }
    }
}

const READ: bool = true;
const WRITE: bool = false;

calls! {
    R: RawOps;

    fn read(
        ep, buf: *const u8, len: usize, desc: u64, from: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Single(buf, len, desc), Remote(addr, key));
        ep.rma::<READ>(memory, Msg::to(from), context, ep.tx.for_tx())
    }

    fn readv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Vector(iov, desc, count), Remote(addr, key));
        ep.rma::<READ>(memory, Msg::to(from), context, ep.tx.for_tx())
    }

    fn readmsg(ep, msg: Option<&fi_msg_rma>, flags: u64) {
        ep.rma_msg::<READ>(msg, flags)
    }

    fn write(
        ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Single(buf, len, desc), Remote(addr, key));
        ep.rma::<WRITE>(memory, Msg::to(to), context, ep.tx.for_tx())
    }

    fn writev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Vector(iov, desc, count), Remote(addr, key));
        ep.rma::<WRITE>(memory, Msg::to(to), context, ep.tx.for_tx())
    }

    fn writemsg(ep, msg: Option<&fi_msg_rma>, flags: u64) {
        ep.rma_msg::<WRITE>(msg, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr, addr: u64, key: u64) {
        let memory = (Single(buf, len, 0), Remote(addr, key));
        ep.rma::<WRITE>(memory, Msg::to(to), 0, ep.tx.for_inject_write())
    }

    fn writedata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Single(buf, len, desc), Remote(addr, key));
        ep.rma::<WRITE>(memory, Msg::to(to).data(data), context, ep.tx.for_tx())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr, addr: u64, key: u64) {
        let memory = (Single(buf, len, 0), Remote(addr, key));
        ep.rma::<WRITE>(memory, Msg::to(to).data(data), 0, ep.tx.for_inject_write())
    }
}

/// The remote memory of an RMA or an atomic, as its C arguments give it.
pub trait Target: Copy {
    /// Converts it, given the local buffers' `len` in bytes and an element's size `unit`.
    ///
    /// # Safety
    /// An array has the count that comes with it.
    unsafe fn ranges(&self, len: usize, unit: usize) -> Result<impl AsRef<[RmaIov]>>;
}

/// A remote address and its key. The range is as long as the local buffers.
#[derive(Clone, Copy)]
pub struct Remote(pub u64, pub u64);

/// An array of remote ranges, and their count.
#[derive(Clone, Copy)]
pub struct RemoteIovs(pub Array<fi_rma_iov>, pub usize);

impl Target for Remote {
    #[inline]
    unsafe fn ranges(&self, len: usize, _unit: usize) -> Result<impl AsRef<[RmaIov]>> {
        Ok([RmaIov { addr: self.0, len: len as u64, key: self.1 }])
    }
}

impl Target for RemoteIovs {
    #[inline]
    unsafe fn ranges(&self, _len: usize, unit: usize) -> Result<impl AsRef<[RmaIov]>> {
        check_count(self.1)?;
        let mut ranges = SmallVec::<[RmaIov; IOV_LIMIT]>::new();
        // SAFETY: the caller guarantees that the array has `self.1` elements.
        for &fi_rma_iov { addr, len, key } in unsafe { self.0.read(self.1) }? {
            ranges.push(RmaIov { addr, len: bytes(len, unit)? as u64, key });
        }
        Ok(ranges)
    }
}
