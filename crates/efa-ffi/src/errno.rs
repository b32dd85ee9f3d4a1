//! The libfabric error numbers of the lower layers' errors.

use efa_core::Error;
use efa_device::Fault;

use crate::abi::*;

/// Returns the `FI_E*` number of `error`, for a return value or an error entry's `err`.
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

/// Returns an error entry's `prov_errno`: the adapter's completion status, or 0.
pub fn provider_number(error: &Error) -> i32 {
    if let Error::Peer(error) = error { error.fault.0 as i32 } else { 0 }
}

/// Maps a completion status as the C provider does.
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

fn of_device(error: &efa_device::Error) -> i32 {
    match error {
        efa_device::Error::NoDevice(_) => FI_ENODATA,
        efa_device::Error::Unreachable { .. } => FI_EADDRNOTAVAIL,
        efa_device::Error::Busy => FI_EAGAIN,
        efa_device::Error::Os { source, .. } | efa_device::Error::Driver { source, .. } => {
            let is_invalid = source.kind() == std::io::ErrorKind::InvalidInput;
            source.raw_os_error().unwrap_or(if is_invalid { FI_EINVAL } else { FI_EIO })
        }
        _ => FI_EOTHER,
    }
}
