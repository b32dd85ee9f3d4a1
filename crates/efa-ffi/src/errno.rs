//! Errors as libfabric's numbers. The words that a number cannot carry go to the log.

use std::fmt::Display;

use efa_ext::{Error, Fault, device};

use crate::abi::*;

/// A positive `FI_E*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type Result<T = ()> = std::result::Result<T, Errno>;

/// Logs why a call fails.
#[cold]
#[inline(never)]
pub fn fail(errno: i32, why: impl Display) -> Errno {
    tracing::warn!("{why}");
    Errno(errno)
}

/// Fails unless `holds`.
#[inline(always)]
pub fn require(holds: bool, errno: i32, why: &'static str) -> Result {
    if holds { Ok(()) } else { Err(fail(errno, why)) }
}

/// Fails if an argument is null.
#[inline(always)]
pub fn given<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or_else(|| fail(FI_EINVAL, format_args!("{name} is NULL")))
}

/// Fails if `flags` has any but the `known` ones.
#[inline(always)]
pub fn check_flags(flags: u64, known: u64) -> Result {
    #[cold]
    fn refuse(flags: u64) -> Errno {
        fail(FI_EBADFLAGS, format_args!("this call does not support the flags {flags:#x}"))
    }
    if flags & !known == 0 { Ok(()) } else { Err(refuse(flags & !known)) }
}

impl From<Error> for Errno {
    #[inline(always)]
    fn from(error: Error) -> Self {
        #[cold]
        #[inline(never)]
        fn report(error: Error) -> Errno {
            fail(number(&error), error)
        }
        match error {
            // It owns nothing, which the code that drops an `Error` would take a call to find out.
            Error::Again => {
                std::mem::forget(error);
                Self(FI_EAGAIN)
            }
            _ => report(error),
        }
    }
}

/// The `err` of an error entry.
pub fn number(error: &Error) -> i32 {
    match error {
        Error::Again => FI_EAGAIN,
        Error::Invalid(_) | Error::Setting(_) => FI_EINVAL,
        Error::Unsupported(_) => FI_EOPNOTSUPP,
        Error::TooLong { .. } => FI_EMSGSIZE,
        Error::Truncated { .. } => FI_ETRUNC,
        Error::Canceled => FI_ECANCELED,
        Error::NoMessage => FI_ENOMSG,
        Error::TimedOut => FI_ETIMEDOUT,
        Error::OutOfMemory(_) => FI_ENOMEM,
        Error::Copy => FI_EIO,
        Error::Peer(error) => of_fault(error.fault),
        Error::Device(error) => of_device(error),
        _ => FI_EOTHER,
    }
}

/// The `prov_errno` of an error entry: the adapter's number for the cause, or 0.
pub fn provider_number(error: &Error) -> i32 {
    if let Error::Peer(error) = error { error.fault.0 as i32 } else { 0 }
}

/// As the C provider reports them.
fn of_fault(fault: Fault) -> i32 {
    match fault {
        Fault::FLUSHED => FI_ECANCELED,
        Fault::QP_INTERNAL | Fault::UNSUPPORTED | Fault::BAD_ROUTE => FI_EINVAL,
        Fault::BAD_LOCAL_KEY | Fault::BAD_REMOTE_KEY | Fault::FEATURE_MISMATCH => FI_EINVAL,
        Fault::TOO_LONG | Fault::TOO_LONG_FOR_PEER => FI_EMSGSIZE,
        Fault::RESET | Fault::UNRESPONSIVE => FI_ECONNABORTED,
        Fault::NO_QP | Fault::UNKNOWN_TO_PEER => FI_ENOTCONN,
        Fault::COPY_FAILED => FI_EIO,
        Fault::RNR => FI_ENORX,
        Fault::BAD_RESPONSE => FI_EREMOTEIO,
        Fault::UNREACHABLE => FI_EHOSTUNREACH,
        _ => FI_EOTHER,
    }
}

fn of_device(error: &device::Error) -> i32 {
    match error {
        device::Error::NoDevice(_) => FI_ENODATA,
        device::Error::Unreachable { .. } => FI_EADDRNOTAVAIL,
        device::Error::Busy => FI_EAGAIN,
        device::Error::Os { source, .. } | device::Error::Driver { source, .. } => {
            let is_invalid = source.kind() == std::io::ErrorKind::InvalidInput;
            source.raw_os_error().unwrap_or(if is_invalid { FI_EINVAL } else { FI_EIO })
        }
        _ => FI_EOTHER,
    }
}
