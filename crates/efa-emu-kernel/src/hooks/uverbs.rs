//! Makes the descriptor of an emulated adapter answer as its character device would.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::BorrowedFd;

use super::fail;
use crate::sysfs::device_numbers;
use crate::uverbs::{self, Attrs};

const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;

/// `argument` is variadic in C, which on Linux is passed as any other argument is.
// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request as u32 == RDMA_VERBS_IOCTL && fd >= 0 {
        // SAFETY: the descriptor is only passed to the kernel, and the argument is this ioctl's.
        let (fd, attrs) = unsafe { (BorrowedFd::borrow_raw(fd), Attrs::new(argument)) };
        return attrs.and_then(|attrs| uverbs::ioctl(fd, attrs)).map_or_else(fail, |()| 0);
    }
    match next!(ioctl as unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int) {
        // SAFETY: this is libc's function that the program called, with its arguments.
        Some(next) => unsafe { next(fd, request, argument) },
        // SAFETY: this is the system call that the program asked for, with its arguments.
        None => unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int },
    }
}

/// libibverbs checks that what it has opened is the device that sysfs names.
///
/// # Safety
/// `to` has room for a `stat`, which on 64-bit Linux is the kernel's.
unsafe fn describe(fd: c_int, to: *mut libc::stat) -> c_int {
    // SAFETY: the kernel checks the descriptor, and fills `to` if it succeeds.
    let (fd, stat) = unsafe {
        if libc::syscall(libc::SYS_fstat, fd, to) != 0 {
            return -1;
        }
        (BorrowedFd::borrow_raw(fd), &mut *to)
    };
    let is_unnamed_file = stat.st_mode & libc::S_IFMT == libc::S_IFREG && stat.st_nlink == 0;
    if is_unnamed_file && let Some(adapter) = uverbs::adapter_of(fd) {
        stat.st_mode = libc::S_IFCHR | 0o666;
        let (major, minor) = device_numbers(adapter);
        stat.st_rdev = libc::makedev(major, minor);
    }
    0
}

/// Programs that were built for glibc before 2.33 call the forms with a version.
macro_rules! fstat_hooks {
    ($($name:ident($($version:ident)?))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($version: c_int,)? fd: c_int, to: *mut libc::stat) -> c_int {
            // SAFETY: the program passes room for a `stat`.
            unsafe { describe(fd, to) }
        }
    )*};
}

fstat_hooks!(fstat() fstat64() __fxstat(_version) __fxstat64(_version));
