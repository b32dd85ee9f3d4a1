//! The one wrapper around every entry point.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::FI_EOTHER;
use crate::errno::{Errno, Result, fail};

/// Runs a call that returns 0 or a negative error number.
#[inline(always)]
pub fn guard(call: impl FnOnce() -> Result) -> isize {
    let status = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || {
            let Err(errno) = call() else { return 0 };
            std::hint::cold_path();
            negative(errno)
        },
    ));
    status.unwrap_or_else(|panic| negative(report(panic)))
}

/// The same for our own tables, whose types are checked against the header's.
#[inline(always)]
pub fn guard_int(call: impl FnOnce() -> Result) -> i32 {
    guard(call) as i32
}

/// Runs a call that returns a count or a negative error number. It serves `int` slots too.
#[inline(always)]
pub fn guard_count(call: impl FnOnce() -> Result<usize>) -> isize {
    catch(call).map_or_else(negative, |count| count as isize)
}

#[inline(always)]
fn negative(Errno(errno): Errno) -> isize {
    -(errno as isize)
}

/// Turns a panic into `FI_EOTHER`. It costs nothing until there is one.
#[inline(always)]
pub fn catch<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(report(panic)))
}

#[cold]
#[inline(never)]
fn report(panic: Box<dyn Any + Send>) -> Errno {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let why = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    fail(FI_EOTHER, format_args!("a bug in efa-rs stopped this call: {why}"))
}

#[test]
fn a_panic_becomes_an_error_number() {
    // Unwinding out of this would abort the test.
    extern "C" fn entry(index: usize) -> isize {
        guard_count(|| Ok([7][index]))
    }
    assert_eq!(entry(1), -(FI_EOTHER as isize));
    assert_eq!(entry(0), 7);
}
