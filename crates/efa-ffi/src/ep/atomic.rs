//! The calls of fi_atomic(3).

use efa_core::internal::Iovs;
use efa_ext::{Atomic, AtomicIovs, FiAddr, Flags, Msg};

use super::buffers::{Absent, At, Buffers, Many, One, Ranges, Target};
use super::post::{Enabled, calls, directional_ops};
use super::raw::Rdm;
use crate::abi::*;
use crate::atomic::{Form, compwritevalid, readwritevalid, writevalid};
use crate::errno::{Result, fail, given};

directional_ops! {
    R: Rdm;
    fi_ops_atomic: queries::<FI_EOPNOTSUPP>();
    tx: write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg;
    rx:
}

/// The table that answers questions, and refuses operations with `ERRNO`.
pub const fn queries<const ERRNO: i32>() -> fi_ops_atomic {
    table!(fi_ops_atomic {
        writevalid,
        readwritevalid,
        compwritevalid,
        ..fi_ops_atomic::refusing::<ERRNO>()
    })
}

impl<R: Rdm, const LOCKED: bool> Enabled<R, LOCKED> {
    /// Which buffers are [`Absent`] says what form of call this is.
    ///
    /// # Safety
    /// See `post.rs`.
    #[inline(always)]
    unsafe fn atomic<C: Buffers, F: Buffers>(
        &self,
        (operands, compares, results): (impl Buffers, C, F),
        target: impl Target,
        (datatype, op): (u32, u32),
        (msg, context, flags): (Msg, Context, Flags),
    ) -> Result {
        let form = Form { fetches: F::IS_PRESENT, compares: C::IS_PRESENT };
        let atomic = Atomic::from_numbers(op, datatype)?;
        if !form.takes(atomic) {
            return Err(fail(
                FI_EOPNOTSUPP,
                "this form of atomic call does not take the operation",
            ));
        }
        let (unit, has_operand) = (atomic.datatype.size(), atomic.op.has_operand());
        // SAFETY: by the caller. The operands of a read may be anything, and are left alone.
        unsafe {
            let operands = if has_operand { Some(operands.iovs(unit)?) } else { None };
            let operands = operands.as_ref().map_or(&[][..], AsRef::as_ref);
            let (compares, results) = (compares.iovs(unit)?, results.iovs(unit)?);
            let (compares, results) = (compares.as_ref(), results.as_ref());
            let target =
                target.ranges(if has_operand { operands } else { results }.total(), unit)?;
            let (results, target) = (form.fetches.then_some(results), target.as_ref());
            let iovs = AtomicIovs { atomic, operands, compares, results, target };
            self.call(
                #[inline(always)]
                |raw| raw.borrow_mut().atomic(&iovs, msg, context, flags),
            )
        }
    }

    /// # Safety
    /// See `post.rs`.
    #[inline(always)]
    unsafe fn atomic_msg(
        &self,
        of: Option<&fi_msg_atomic>,
        (compares, results): (impl Buffers, impl Buffers),
        flags: u64,
    ) -> Result {
        let of = given(of, "msg")?;
        let (msg, flags) = self.tx.flagged_rma(Msg::to(FiAddr(of.addr)), of.data, flags)?;
        let buffers = (Many(of.msg_iov, of.desc, of.iov_count), compares, results);
        let target = Ranges(of.rma_iov, of.rma_iov_count);
        // SAFETY: by the caller.
        unsafe { self.atomic(buffers, target, (of.datatype, of.op), (msg, of.context, flags)) }
    }

    #[inline(always)]
    fn plain(&self, to: FiAddr, context: Context) -> (Msg, Context, Flags) {
        (Msg::to(to), context, self.tx.plain())
    }
}

calls! {
    R: Rdm;

    fn write(
        ep, buf: *const u8, count: usize, desc: u64, to: FiAddr, addr: u64, key: u64,
        datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (One(buf, count, desc), Absent, Absent);
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn writev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, addr: u64, key: u64,
        datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Many(iov, desc, count), Absent, Absent);
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn writemsg(ep, msg: Option<&fi_msg_atomic>, flags: u64) {
        ep.atomic_msg(msg, (Absent, Absent), flags)
    }

    fn inject(
        ep, buf: *const u8, count: usize, to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32,
    ) {
        let buffers = (One(buf, count, 0), Absent, Absent);
        ep.atomic(buffers, At(addr, key), (datatype, op), (Msg::to(to), 0, ep.tx.injected_write()))
    }

    fn readwrite(
        ep, buf: *const u8, count: usize, desc: u64, result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (One(buf, count, desc), Absent, One(result, count, result_desc));
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn readwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Many(iov, desc, count), Absent, Many(result, result_desc, result_count));
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn readwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize, flags: u64,
    ) {
        ep.atomic_msg(msg, (Absent, Many(result, result_desc, result_count)), flags)
    }

    fn compwrite(
        ep, buf: *const u8, count: usize, desc: u64, compare: *const u8, compare_desc: u64,
        result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let (compares, results) = (One(compare, count, compare_desc), One(result, count, result_desc));
        let buffers = (One(buf, count, desc), compares, results);
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn compwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        compare: Array<iovec>, compare_desc: Array<u64>, compare_count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let compares = Many(compare, compare_desc, compare_count);
        let buffers = (Many(iov, desc, count), compares, Many(result, result_desc, result_count));
        ep.atomic(buffers, At(addr, key), (datatype, op), ep.plain(to, context))
    }

    fn compwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        compare: Array<iovec>, compare_desc: Array<u64>, compare_count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize, flags: u64,
    ) {
        let compares = Many(compare, compare_desc, compare_count);
        ep.atomic_msg(msg, (compares, Many(result, result_desc, result_count)), flags)
    }
}
