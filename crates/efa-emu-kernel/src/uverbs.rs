//! An adapter's character device.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

use crate::Result;

/// No device stands behind this library yet.
pub fn open(_adapter: u8, _flags: c_int) -> Result<OwnedFd> {
    Err(Errno::NODEV)
}
