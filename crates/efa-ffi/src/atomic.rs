//! Which atomics there are: `fi_query_atomic`, `fi_atomicvalid` and their kin.

use efa_ext::Atomic;

use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::ep::Ep;
use crate::errno::{Errno, Result, check_flags, require};

/// Which of the three families of calls is meant.
#[derive(Clone, Copy)]
pub struct Form {
    pub fetches: bool,
    pub compares: bool,
}

impl Form {
    #[inline(always)]
    pub fn takes(self, atomic: Atomic) -> bool {
        atomic.op.has_compare() == self.compares && (self.fetches || !atomic.op.must_fetch())
    }
}

fn attr(domain: &Domain, datatype: u32, op: u32, flags: u64) -> Result<fi_atomic_attr> {
    require(flags & FI_TAGGED == 0, FI_EINVAL, "there are no tagged atomics")?;
    check_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)?;
    require(flags.count_ones() < 2, FI_EBADFLAGS, "give FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC")?;
    let form = Form { fetches: flags != 0, compares: flags == FI_COMPARE_ATOMIC };
    let room = domain.limits().atomic / if form.compares { 2 } else { 1 };
    // Programs ask about every pair, so a miss is worth no warning.
    let atomic = Atomic::from_numbers(op, datatype).ok().filter(|&it| room > 0 && form.takes(it));
    let size = atomic.ok_or(Errno(FI_EOPNOTSUPP))?.datatype.size();
    Ok(fi_atomic_attr { count: room / size, size })
}

pub extern "C" fn query_atomic(
    domain: &Domain,
    datatype: u32,
    op: u32,
    answer: Option<&mut fi_atomic_attr>,
    flags: u64,
) -> isize {
    guard(|| attr(domain, datatype, op, flags).map(|attr| _ = answer.map(|answer| *answer = attr)))
}

fn valid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>, flags: u64) -> isize {
    guard(|| count.put(|| Ok(attr(&ep.domain, datatype, op, flags)?.count)))
}

pub extern "C" fn writevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, 0)
}

pub extern "C" fn readwritevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, FI_FETCH_ATOMIC)
}

pub extern "C" fn compwritevalid(ep: &Ep, datatype: u32, op: u32, count: Out<usize>) -> isize {
    valid(ep, datatype, op, count, FI_COMPARE_ATOMIC)
}
