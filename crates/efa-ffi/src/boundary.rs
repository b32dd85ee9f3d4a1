//! The C boundary: argument checks on the way in, and error numbers on the way out.
//!
//! Every entry point runs its body in [`c_call`] or a variant of it, so no panic unwinds into C. An
//! error number cannot carry a reason, so the reason goes to libfabric's log.

use std::any::Any;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use efa_core::Error;

use crate::abi::{Array, FI_EAGAIN, FI_EBADFLAGS, FI_EINVAL, FI_EOTHER};
use crate::errno::number;

/// A libfabric error number, `FI_E*`, before it is negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T = ()> = std::result::Result<T, Errno>;

/// Logs why a call fails, and returns `errno`.
#[cold]
#[inline(never)]
pub fn fail(errno: i32, why: impl Display) -> Errno {
    tracing::warn!("{why}");
    Errno(errno)
}

/// Fails with `errno` unless the condition `holds`.
#[inline]
pub fn require(holds: bool, errno: i32, why: &'static str) -> Result {
    if holds { Ok(()) } else { Err(fail(errno, why)) }
}

/// Fails with `FI_EINVAL` if the argument `name` is null.
#[inline]
pub fn non_null<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or_else(|| fail(FI_EINVAL, format_args!("{name} is NULL")))
}

/// Fails with `FI_EBADFLAGS` if `flags` has a bit that is not `known`.
#[inline]
pub fn check_flags(flags: u64, known: u64) -> Result {
    #[cold]
    fn bad_flags(flags: u64) -> Errno {
        fail(FI_EBADFLAGS, format_args!("this call does not support the flags {flags:#x}"))
    }
    if flags & !known == 0 { Ok(()) } else { Err(bad_flags(flags & !known)) }
}

impl From<Error> for Errno {
    #[inline]
    fn from(error: Error) -> Self {
        #[cold]
        #[inline(never)]
        fn log_error(error: Error) -> Errno {
            fail(number(&error), error)
        }
        match error {
            // `Again` owns nothing, so `forget` only saves a call to the drop code.
            Error::Again => {
                std::mem::forget(error);
                Self(FI_EAGAIN)
            }
            _ => log_error(error),
        }
    }
}

/// Runs the body of an entry point that returns 0 or a negative error number.
#[inline(always)]
pub fn c_call(call: impl FnOnce() -> Result) -> isize {
    let status = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || {
            let Err(errno) = call() else { return 0 };
            std::hint::cold_path();
            negative(errno)
        },
    ));
    status.unwrap_or_else(|panic| negative(log_panic(panic)))
}

/// [`c_call`] for the tables of `rdma/fi_efa.h`, whose `int` return types are checked exactly.
#[inline]
pub fn c_call_int(call: impl FnOnce() -> Result) -> i32 {
    c_call(call) as i32
}

/// Runs the body of an entry point that returns a count or a negative error number.
#[inline]
pub fn c_call_count(call: impl FnOnce() -> Result<usize>) -> isize {
    catch_panic(call).map_or_else(negative, |count| count as isize)
}

#[inline]
fn negative(Errno(errno): Errno) -> isize {
    -(errno as isize)
}

/// Turns a panic in `call` into `FI_EOTHER`. Without a panic it costs no instruction.
#[inline]
pub fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(log_panic(panic)))
}

#[cold]
#[inline(never)]
fn log_panic(panic: Box<dyn Any + Send>) -> Errno {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let why = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    fail(FI_EOTHER, format_args!("a bug in efa-rs stopped this call: {why}"))
}

/// An output argument: null, or the place for one result.
#[repr(transparent)]
pub struct Out<T>(*mut MaybeUninit<T>);

impl<T> Out<T> {
    /// Stores the result of `make`, which runs only if the pointer is not null.
    pub fn put(self, make: impl FnOnce() -> Result<T>) -> Result {
        // SAFETY: only C makes an `Out`, and the manual requires it to be writable if not null.
        let place = unsafe { self.0.as_mut() };
        non_null(place, "the pointer for the result")?.write(make()?);
        Ok(())
    }
}

impl<T> Array<T> {
    pub const NULL: Self = Self(ptr::null_mut());

    #[inline]
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Views the array as bytes, or as another member of the union that holds the pointer.
    pub fn cast<U>(self) -> Array<U> {
        Array(self.0.cast())
    }

    /// # Safety
    /// Unless it is null, the array has `count` elements.
    #[inline]
    pub unsafe fn read(&self, count: usize) -> Result<&[T]> {
        // SAFETY: `start` is not null, and is dangling only if `count` is 0.
        Ok(unsafe { slice::from_raw_parts(self.start(count)?, count) })
    }

    /// # Safety
    /// Unless it is null, the array has room for `count` elements, which only this call accesses.
    #[inline]
    pub unsafe fn fill(&mut self, count: usize) -> Result<&mut [MaybeUninit<T>]> {
        // SAFETY: `start` is not null, and `MaybeUninit` asks nothing of the old contents.
        Ok(unsafe { slice::from_raw_parts_mut(self.start(count)?.cast(), count) })
    }

    #[inline]
    fn start(&self, count: usize) -> Result<*mut T> {
        match self.0.is_null() {
            false => Ok(self.0),
            true if count == 0 => Ok(ptr::dangling_mut()),
            true => Err(fail(FI_EINVAL, "an array is NULL, but its length is not 0")),
        }
    }
}

#[test]
fn a_panic_becomes_an_error_number() {
    // Unwinding out of this would abort the test.
    extern "C" fn entry(index: usize) -> isize {
        c_call_count(|| Ok([7][index]))
    }
    assert_eq!(entry(1), -(FI_EOTHER as isize));
    assert_eq!(entry(0), 7);
}
