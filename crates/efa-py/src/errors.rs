//! The Python exception for each error.

use std::time::Duration;

use efa_ext::{Error, Fault};
use pyo3::{PyErr, PyResult, import_exception};

import_exception!(efa._errors, Cancelled);
import_exception!(efa._errors, DeviceError);
import_exception!(efa._errors, Invalid);
import_exception!(efa._errors, PeerError);
import_exception!(efa._errors, Revoked);
import_exception!(efa._errors, Timeout);

pub fn raise(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::TimedOut => Timeout::new_err(text),
        Error::Canceled => Cancelled::new_err(text),
        Error::Peer(error) if error.fault == Fault::BAD_REMOTE_KEY => Revoked::new_err(text),
        Error::Peer(_) => PeerError::new_err(text),
        Error::Invalid(_) | Error::Setting(_) | Error::TooLong { .. } => invalid(text),
        _ => DeviceError::new_err(text),
    }
}

pub fn invalid(why: impl Into<String>) -> PyErr {
    Invalid::new_err(why.into())
}

/// Converts a timeout in seconds. One that is too long to represent is none.
pub fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds < 0.0 || seconds.is_nan() => {
            Err(invalid(format!("a timeout cannot be {seconds} seconds")))
        }
        _ => Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())),
    }
}
