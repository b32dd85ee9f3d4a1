//! The entry points of fi_atomic(3).

use efa_core::internal::Iovs;
use efa_core::{Atomic, FiAddr, Flags, Msg};
use efa_rdm::AtomicIovs;

use super::Ep;
use super::post::{Buffers, EnabledEp, NoBuffers, RdmOps, Single, Vector, calls, directional_ops};
use super::rma::{Remote, RemoteIovs, Target};
use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, check_flags, non_null, require};
use crate::domain::Domain;

directional_ops! {
    R: RdmOps;
    fi_ops_atomic: query_only::<FI_EOPNOTSUPP>();
    tx: write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg;
    rx:
}

/// Returns a table that answers the `*valid` queries, and fails operations with `ERRNO`.
pub const fn query_only<const ERRNO: i32>() -> fi_ops_atomic {
    table!(fi_ops_atomic {
        writevalid: valid::<0>,
        readwritevalid: valid::<FI_FETCH_ATOMIC>,
        compwritevalid: valid::<FI_COMPARE_ATOMIC>,
        ..fi_ops_atomic::failing::<ERRNO>()
    })
}

impl<R: RdmOps, const LOCKED: bool> EnabledEp<R, LOCKED> {
    /// Posts an atomic. It fetches unless `F` is [`NoBuffers`], and compares unless `C` is.
    ///
    /// # Safety
    /// The arrays have their counts, and the memory stays valid until the operation completes.
    #[inline(always)]
    unsafe fn atomic<C: Buffers, F: Buffers>(
        &self,
        (operands, compares, results): (impl Buffers, C, F),
        target: impl Target,
        (datatype, op): (u32, u32),
        (msg, context, flags): (Msg, Context, Flags),
    ) -> Result {
        let atomic = Atomic::from_numbers(op, datatype)?;
        let allowed = is_allowed(atomic, F::IS_PRESENT, C::IS_PRESENT);
        require(allowed, FI_EOPNOTSUPP, "this atomic call does not allow the operation")?;
        let (unit, has_operand) = (atomic.datatype.size(), atomic.op.has_operand());
        // SAFETY: the caller guarantees each array's count and the memory's lifetime. The operands
        // of `FI_ATOMIC_READ` may be invalid, and are not touched.
        unsafe {
            let operands = if has_operand { Some(operands.iovs(unit)?) } else { None };
            let operands = operands.as_ref().map_or(&[][..], AsRef::as_ref);
            let (compares, results) = (compares.iovs(unit)?, results.iovs(unit)?);
            let (compares, results) = (compares.as_ref(), results.as_ref());
            let target =
                target.ranges(if has_operand { operands } else { results }.total(), unit)?;
            let (results, target) = (F::IS_PRESENT.then_some(results), target.as_ref());
            let iovs = AtomicIovs { atomic, operands, compares, results, target };
            self.call(
                #[inline(always)]
                |raw| raw.borrow_mut().atomic(&iovs, msg, context, flags),
            )
        }
    }

    /// # Safety
    /// The arrays have their counts, and the memory stays valid until the operation completes.
    #[inline]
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
        // SAFETY: the arrays and their counts are those of the application's `fi_msg_atomic`.
        unsafe {
            self.atomic(buffers, target, (args.datatype, args.op), (msg, args.context, flags))
        }
    }

    #[inline]
    fn defaults(&self, to: FiAddr, context: Context) -> (Msg, Context, Flags) {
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
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn writev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize, to: FiAddr, addr: u64, key: u64,
        datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Vector(iov, desc, count), NoBuffers, NoBuffers);
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn writemsg(ep, msg: Option<&fi_msg_atomic>, flags: u64) {
        ep.atomic_msg(msg, (NoBuffers, NoBuffers), flags)
    }

    fn inject(
        ep, buf: *const u8, count: usize, to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32,
    ) {
        let buffers = (Single(buf, count, 0), NoBuffers, NoBuffers);
        let flags = ep.tx.for_inject_write();
        ep.atomic(buffers, Remote(addr, key), (datatype, op), (Msg::to(to), 0, flags))
    }

    fn readwrite(
        ep, buf: *const u8, count: usize, desc: u64, result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Single(buf, count, desc), NoBuffers, Single(result, count, result_desc));
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn readwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        result: Array<iovec>, result_desc: Array<u64>, results: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let buffers = (Vector(iov, desc, count), NoBuffers, Vector(result, result_desc, results));
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn readwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        result: Array<iovec>, result_desc: Array<u64>, results: usize, flags: u64,
    ) {
        ep.atomic_msg(msg, (NoBuffers, Vector(result, result_desc, results)), flags)
    }

    fn compwrite(
        ep, buf: *const u8, count: usize, desc: u64, compare: *const u8, compare_desc: u64,
        result: *const u8, result_desc: u64,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let compares = Single(compare, count, compare_desc);
        let buffers = (Single(buf, count, desc), compares, Single(result, count, result_desc));
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn compwritev(
        ep, iov: Array<iovec>, desc: Array<u64>, count: usize,
        compare: Array<iovec>, compare_desc: Array<u64>, compares: usize,
        result: Array<iovec>, result_desc: Array<u64>, results: usize,
        to: FiAddr, addr: u64, key: u64, datatype: u32, op: u32, context: Context,
    ) {
        let compare = Vector(compare, compare_desc, compares);
        let buffers = (Vector(iov, desc, count), compare, Vector(result, result_desc, results));
        ep.atomic(buffers, Remote(addr, key), (datatype, op), ep.defaults(to, context))
    }

    fn compwritemsg(
        ep, msg: Option<&fi_msg_atomic>,
        compare: Array<iovec>, compare_desc: Array<u64>, compares: usize,
        result: Array<iovec>, result_desc: Array<u64>, results: usize, flags: u64,
    ) {
        let compare = Vector(compare, compare_desc, compares);
        ep.atomic_msg(msg, (compare, Vector(result, result_desc, results)), flags)
    }
}

/// Whether `atomic` can be performed by a call that fetches and compares as given.
#[inline]
fn is_allowed(atomic: Atomic, fetches: bool, compares: bool) -> bool {
    atomic.op.has_compare() == compares && (fetches || !atomic.op.must_fetch())
}

fn attr(domain: &Domain, datatype: u32, op: u32, flags: u64) -> Result<fi_atomic_attr> {
    require(flags & FI_TAGGED == 0, FI_EINVAL, "there are no tagged atomics")?;
    check_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)?;
    require(flags.count_ones() < 2, FI_EBADFLAGS, "the flags must have only one type of atomic")?;
    let (fetches, compares) = (flags != 0, flags == FI_COMPARE_ATOMIC);
    let max_bytes = domain.limits().atomic / if compares { 2 } else { 1 };
    // Applications probe every pair of datatype and operation, so a miss logs no warning.
    let is_supported = |&it: &_| max_bytes > 0 && is_allowed(it, fetches, compares);
    let atomic = Atomic::from_numbers(op, datatype).ok().filter(is_supported);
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

/// Implements `fi_atomicvalid`, or with `FLAGS` its fetching or its comparing variant.
extern "C" fn valid<const FLAGS: u64>(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    c_call(|| count.put(|| Ok(attr(&ep.domain, datatype, op, FLAGS)?.count)))
}
