//! The calls of fi_rma(3).

use efa_core::internal::Iovs;
use efa_ext::{FiAddr, Flags, Msg};

use super::Raw;
use super::buffers::{At, Buffers, Many, One, Ranges, Target};
use super::post::{Enabled, calls, directional_ops};
use crate::abi::*;
use crate::errno::{Result, given};

directional_ops! {
    R: Raw;
    fi_ops_rma: fi_ops_rma::refusing::<FI_EOPNOTSUPP>();
    tx: read readv readmsg write writev writemsg inject writedata injectdata;
    rx:
}

impl<R: Raw, const LOCKED: bool> Enabled<R, LOCKED> {
    /// # Safety
    /// See `post.rs`.
    #[inline(always)]
    unsafe fn transfer<const IS_READ: bool>(
        &self,
        (buffers, target): (impl Buffers, impl Target),
        msg: Msg,
        context: Context,
        flags: Flags,
    ) -> Result {
        // SAFETY: by the caller.
        let iovs = unsafe { buffers.iovs(1) }?;
        // SAFETY: by the caller.
        let ranges = unsafe { target.ranges(iovs.as_ref().total(), 1) }?;
        let (iovs, ranges) = (iovs.as_ref(), ranges.as_ref());
        self.call(
            #[inline(always)]
            |raw| match IS_READ {
                // The default flags may say `FI_INJECT`, which means nothing to a read.
                true => raw.read(iovs, ranges, Msg::to(msg.to), context, flags - Flags::INJECT),
                false => raw.write(iovs, ranges, msg, context, flags),
            },
        )
    }

    /// # Safety
    /// See `post.rs`.
    #[inline(always)]
    unsafe fn transfer_msg<const IS_READ: bool>(
        &self,
        of: Option<&fi_msg_rma>,
        flags: u64,
    ) -> Result {
        let of = given(of, "msg")?;
        let (msg, flags) = self.tx.flagged_rma(Msg::to(FiAddr(of.addr)), of.data, flags)?;
        let memory =
            (Many(of.msg_iov, of.desc, of.iov_count), Ranges(of.rma_iov, of.rma_iov_count));
        // SAFETY: by the caller.
        unsafe { self.transfer::<IS_READ>(memory, msg, of.context, flags) }
    }
}

const READ: bool = true;
const WRITE: bool = false;

calls! {
    R: Raw;

    fn read(
        ep, buf: *const u8, len: usize, desc: u64, from: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (One(buf, len, desc), At(addr, key));
        ep.transfer::<READ>(memory, Msg::to(from), context, ep.tx.plain())
    }

    fn readv(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, from: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Many(iov, desc, count), At(addr, key));
        ep.transfer::<READ>(memory, Msg::to(from), context, ep.tx.plain())
    }

    fn readmsg(ep, msg: Option<&fi_msg_rma>, flags: u64) {
        ep.transfer_msg::<READ>(msg, flags)
    }

    fn write(
        ep, buf: *const u8, len: usize, desc: u64, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (One(buf, len, desc), At(addr, key));
        ep.transfer::<WRITE>(memory, Msg::to(to), context, ep.tx.plain())
    }

    fn writev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (Many(iov, desc, count), At(addr, key));
        ep.transfer::<WRITE>(memory, Msg::to(to), context, ep.tx.plain())
    }

    fn writemsg(ep, msg: Option<&fi_msg_rma>, flags: u64) {
        ep.transfer_msg::<WRITE>(msg, flags)
    }

    fn inject(ep, buf: *const u8, len: usize, to: FiAddr, addr: u64, key: u64) {
        let memory = (One(buf, len, 0), At(addr, key));
        ep.transfer::<WRITE>(memory, Msg::to(to), 0, ep.tx.injected_write())
    }

    fn writedata(
        ep, buf: *const u8, len: usize, desc: u64, data: u64, to: FiAddr, addr: u64, key: u64,
        context: Context,
    ) {
        let memory = (One(buf, len, desc), At(addr, key));
        ep.transfer::<WRITE>(memory, Msg::to(to).data(data), context, ep.tx.plain())
    }

    fn injectdata(ep, buf: *const u8, len: usize, data: u64, to: FiAddr, addr: u64, key: u64) {
        let memory = (One(buf, len, 0), At(addr, key));
        ep.transfer::<WRITE>(memory, Msg::to(to).data(data), 0, ep.tx.injected_write())
    }
}
