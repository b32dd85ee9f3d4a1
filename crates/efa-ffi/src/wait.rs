//! How queues may be waited on.

use std::time::Duration;

use crate::abi::{FI_ENOSYS, FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD};
use crate::errno::{Result, fail};

pub const NOT_ALLOWED: &str = "the queue was opened with FI_WAIT_NONE";

/// Whether a queue with this wait object has blocking reads.
pub fn is_allowed(wait_obj: u32) -> Result<bool> {
    match wait_obj {
        FI_WAIT_NONE => Ok(false),
        FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(true),
        _ => Err(fail(FI_ENOSYS, "the wait object must be FI_WAIT_NONE, _UNSPEC or _YIELD")),
    }
}

/// A negative timeout is none.
pub fn timeout(milliseconds: i32) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}
