//! The calls of fi_atomic(3).

use efa_core::internal::Iovs;
use efa_core::{Atomic, FiAddr, Flags, Msg};
use efa_rdm::AtomicIovs;

use super::Ep;
use super::post::{Buffers, EnabledEp, NoBuffers, RdmOps, Single, Vector, calls, directional_ops};
use super::rma::{RemoteAddr, RemoteIovs, Target};
use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, check_flags, fail, non_null, require};
use crate::domain::Domain;

directional_ops! {
    R: RdmOps;
    fi_ops_atomic: query_only::<FI_EOPNOTSUPP>();
    tx: write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg;
    rx:
}

/// The table that answers questions, and refuses operations with `ERRNO`.
pub const fn query_only<const ERRNO: i32>() -> fi_ops_atomic {
    table!(fi_ops_atomic {
        writevalid,
        readwritevalid,
        compwritevalid,
        ..fi_ops_atomic::failing::<ERRNO>()
    })
}

impl<R: RdmOps, const LOCKED: bool> EnabledEp<R, LOCKED> {
    /// Which buffers are [`NoBuffers`] says what form of call this is.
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
        let call_type = CallType { fetches: F::IS_PRESENT, compares: C::IS_PRESENT };
        let atomic = Atomic::from_numbers(op, datatype)?;
        if !call_type.allows(atomic) {
            return Err(fail(FI_EOPNOTSUPP, "this atomic call does not allow the operation"));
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
            let (results, target) = (call_type.fetches.then_some(results), target.as_ref());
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
        args: Option<&fi_msg_atomic>,
        (compares, results): (impl Buffers, impl Buffers),
        flags: u64,
    ) -> Result {
        let args = non_null(args, "msg")?;
        let (msg, flags) = self.tx.for_rma_msg(Msg::to(FiAddr(args.addr)), args.data, flags)?;
        let buffers = (Vector(args.msg_iov, args.desc, args.iov_count), compares, results);
        let target = RemoteIovs(args.rma_iov, args.rma_iov_count);
        // SAFETY: by the caller.
        unsafe {
            self.atomic(buffers, target, (args.datatype, args.op), (msg, args.context, flags))
        }
    }

    #[inline(always)]
    fn default_args(&self, to: FiAddr, context: Context) -> (Msg, Context, Flags) {
        (Msg::to(to), context, self.tx.for_tx())
    }
}

calls! {
    R: RdmOps;

    fn write(
        ep, buf: *const u8, count: usize, desc: u64, to: FiAddr, addr: u64, key: u64,
        datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Single(buf, count, desc), NoBuffers, NoBuffers);
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn writev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, addr: u64, key: u64,
        datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Vector(iov, desc, count), NoBuffers, NoBuffers);
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn writemsg(ep, msg: Option<&fi_msg_atomic>, flags: u64) {
        ep.atomic_msg(msg, (NoBuffers, NoBuffers), flags)
    }

    fn inject(
        ep, buf: *const u8, count: usize, to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32,
    ) {
        let buffers = (Single(buf, count, 0), NoBuffers, NoBuffers);
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), (Msg::to(to), 0, ep.tx.for_inject_write()))
    }

    fn readwrite(
        ep, buf: *const u8, count: usize, desc: u64, result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Single(buf, count, desc), NoBuffers, Single(result, count, result_desc));
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn readwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Vector(iov, desc, count), NoBuffers, Vector(result, result_desc, result_count));
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn readwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize, flags: u64,
    ) {
        ep.atomic_msg(msg, (NoBuffers, Vector(result, result_desc, result_count)), flags)
    }

    fn compwrite(
        ep, buf: *const u8, count: usize, desc: u64, compare: *const u8, compare_desc: u64,
        result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let (compares, results) = (Single(compare, count, compare_desc), Single(result, count, result_desc));
        let buffers = (Single(buf, count, desc), compares, results);
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn compwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        compare: Array<iovec>, compare_desc: Array<u64>, compare_count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let compares = Vector(compare, compare_desc, compare_count);
        let buffers = (Vector(iov, desc, count), compares, Vector(result, result_desc, result_count));
        ep.atomic(buffers, RemoteAddr(addr, key), (datatype, op), ep.default_args(to, context))
    }

    fn compwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        compare: Array<iovec>, compare_desc: Array<u64>, compare_count: usize,
        result: Array<iovec>, result_desc: Array<u64>, result_count: usize, flags: u64,
    ) {
        let compares = Vector(compare, compare_desc, compare_count);
        ep.atomic_msg(msg, (compares, Vector(result, result_desc, result_count)), flags)
    }
}

/// Which of the three families of calls is meant.
#[derive(Clone, Copy)]
struct CallType {
    fetches: bool,
    compares: bool,
}

impl CallType {
    #[inline(always)]
    fn allows(self, atomic: Atomic) -> bool {
        atomic.op.has_compare() == self.compares && (self.fetches || !atomic.op.must_fetch())
    }
}

fn attr(domain: &Domain, datatype: u32, op: u32, flags: u64) -> Result<fi_atomic_attr> {
    require(flags & FI_TAGGED == 0, FI_EINVAL, "there are no tagged atomics")?;
    check_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)?;
    require(flags.count_ones() < 2, FI_EBADFLAGS, "give FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC")?;
    let call_type = CallType { fetches: flags != 0, compares: flags == FI_COMPARE_ATOMIC };
    let max_bytes = domain.limits().atomic / if call_type.compares { 2 } else { 1 };
    // Programs ask about every pair, so a miss is worth no warning.
    let atomic =
        Atomic::from_numbers(op, datatype).ok().filter(|&it| max_bytes > 0 && call_type.allows(it));
    let size = atomic.ok_or(Errno(FI_EOPNOTSUPP))?.datatype.size();
    Ok(fi_atomic_attr { count: max_bytes / size, size })
}

pub extern "C" fn query_atomic(
    domain: &Domain,
    datatype: u32,
    op: u32,
    answer: Option<&mut fi_atomic_attr>,
    flags: u64,
) -> isize {
    c_call(|| attr(domain, datatype, op, flags).map(|attr| _ = answer.map(|answer| *answer = attr)))
}

fn valid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>, flags: u64) -> isize {
    c_call(|| count.put(|| Ok(attr(&ep.domain, datatype, op, flags)?.count)))
}

extern "C" fn writevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, 0)
}

extern "C" fn readwritevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, FI_FETCH_ATOMIC)
}

extern "C" fn compwritevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, FI_COMPARE_ATOMIC)
}
