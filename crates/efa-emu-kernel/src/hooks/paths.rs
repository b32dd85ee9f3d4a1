//! Redirects the libc functions that take a path to the emulated machine's files.
//!
//! Only absolute paths need it: a directory that was opened by one is already the emulated one.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::IntoRawFd;
use std::ptr;

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::io::Errno;

use super::{Failure, fail};
use crate::sysfs::{self, Access, Redirect};
use crate::{Result, uverbs};

type Path = *const c_char;
type Any = *mut c_void;

/// Defines hooks that call the next definition with `$path` replaced.
///
/// `$through` chooses the replacement. `else` is for a libc whose definition `dlsym` cannot find:
/// glibc 2.33 brought `stat`, and may hide `__xstat`. A mode of `open` is variadic in C, which on
/// Linux is passed as any other argument is.
macro_rules! hooks {
    ($(fn [$($name:ident),+] $arguments:tt -> $result:ty = $through:ident $given:tt $(else $other:expr)?;)*) => {
        $(hooks!(@each [$($name)+] $arguments $result, $through $given [$($other)?]);)*
    };
    (@each [$($name:ident)+] $arguments:tt $result:ty, $through:ident $given:tt $other:tt) => {
        $(hooks!(@one $name $arguments $result, $through $given $other);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty,
        $through:ident ($path:ident $(, $more:ident)?) [$($other:expr)?]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let next = next!($name as unsafe extern "C" fn($($type),*) -> $result);
            // SAFETY: these are the program's arguments to this function of libc, but for a path
            // that may have been replaced by another C string.
            unsafe {
                $through($path, $($more,)? |$path| match next {
                    Some(next) => next($($argument),*),
                    None => hooks!(@else $($other)?),
                })
            }
        }
    };
    (@else) => { fail(Errno::NOSYS) };
    (@else $other:expr) => { $other };
}

hooks! {
    fn [open, open64](path: Path, flags: c_int, mode: c_uint) -> c_int = opening(path, flags);
    fn [__open_2, __open64_2](path: Path, flags: c_int) -> c_int = opening(path, flags);
    fn [openat, openat64](at: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int = opening(path, flags);
    fn [__openat_2, __openat64_2](at: c_int, path: Path, flags: c_int) -> c_int = opening(path, flags);
    fn [fopen, fopen64](path: Path, mode: Path) -> Any = streaming(path, mode);

    fn [stat, stat64](path: Path, to: Any) -> c_int = looking(path)
        else kernel_stat(AT_FDCWD, path, to, 0);
    fn [__xstat, __xstat64](version: c_int, path: Path, to: Any) -> c_int = looking(path)
        else kernel_stat(AT_FDCWD, path, to, 0);
    fn [lstat, lstat64](path: Path, to: Any) -> c_int = looking(path)
        else kernel_stat(AT_FDCWD, path, to, AT_SYMLINK_NOFOLLOW);
    fn [__lxstat, __lxstat64](version: c_int, path: Path, to: Any) -> c_int = looking(path)
        else kernel_stat(AT_FDCWD, path, to, AT_SYMLINK_NOFOLLOW);
    fn [fstatat, fstatat64](at: c_int, path: Path, to: Any, flags: c_int) -> c_int = looking(path)
        else kernel_stat(at, path, to, flags);
    fn [__fxstatat, __fxstatat64](version: c_int, at: c_int, path: Path, to: Any, flags: c_int) -> c_int = looking(path)
        else kernel_stat(at, path, to, flags);
    fn [statx](at: c_int, path: Path, flags: c_int, mask: c_uint, to: Any) -> c_int = looking(path);

    fn [access, eaccess, euidaccess](path: Path, mode: c_int) -> c_int = looking(path);
    fn [faccessat](at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int = looking(path);
    fn [getxattr, lgetxattr](path: Path, name: Path, to: Any, len: usize) -> isize = looking(path);
    fn [listxattr, llistxattr](path: Path, to: Any, len: usize) -> isize = looking(path);

    fn [chdir](path: Path) -> c_int = looking(path);
    fn [opendir](path: Path) -> Any = looking(path);
    fn [scandir, scandir64](path: Path, to: Any, filter: Any, order: Any) -> c_int = looking(path);

    fn [readlink](path: Path, to: Any, len: usize) -> isize = looking(path);
    fn [__readlink_chk](path: Path, to: Any, len: usize, room: usize) -> isize = looking(path);
    fn [readlinkat](at: c_int, path: Path, to: Any, len: usize) -> isize = looking(path);
    fn [__realpath_chk](path: Path, to: Any, room: usize) -> *mut c_char = resolving(path);
    fn [canonicalize_file_name](path: Path) -> *mut c_char = resolving(path);
}

// lint-naming: allow(export-name) it stands in for libc's
#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: Path, to: *mut c_char) -> *mut c_char {
    let Some(next) = next!(realpath as unsafe extern "C" fn(Path, *mut c_char) -> *mut c_char)
    else {
        return fail(Errno::NOSYS);
    };
    // Before glibc 2.36 `dlsym` finds the oldest `realpath`, which cannot allocate its result.
    let mut own = [0; libc::PATH_MAX as usize];
    let buffer = if to.is_null() { own.as_mut_ptr() } else { to };
    // SAFETY: the path is the program's, either buffer has `PATH_MAX` bytes, and `found` is in one.
    unsafe {
        let found = resolving(path, |path| next(path, buffer));
        if to.is_null() && !found.is_null() { libc::strdup(found) } else { found }
    }
}

/// On the 64-bit machines that have EFA, libc's `struct stat` is the kernel's.
unsafe fn kernel_stat(at: c_int, path: Path, to: Any, flags: c_int) -> c_int {
    // SAFETY: the kernel checks the path, and the caller has room for the result.
    unsafe { libc::syscall(libc::SYS_newfstatat, at, path, to, flags) as c_int }
}

/// `path` is null or a C string, here and below.
unsafe fn redirect(path: Path, access: Access) -> Result<Option<Redirect>> {
    if path.is_null() {
        return Ok(None);
    }
    // SAFETY: it is a C string.
    sysfs::redirect(unsafe { CStr::from_ptr(path) }.to_bytes(), access)
}

unsafe fn through<T: Failure>(path: Path, access: Access, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: the caller passes null or a C string.
    match unsafe { redirect(path, access) } {
        Ok(None) => call(path),
        Ok(Some(redirect)) => call(redirect.path.as_ptr()),
        Err(error) => fail(error),
    }
}

unsafe fn looking<T: Failure>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: the caller passes null or a C string.
    unsafe { through(path, Access::Look, call) }
}

unsafe fn opening(path: Path, flags: c_int, call: impl FnOnce(Path) -> c_int) -> c_int {
    // SAFETY: unless it is null, it is a C string.
    let bytes = if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() };
    if let Some(adapter) = sysfs::character_device(bytes).filter(|_| flags & libc::O_PATH == 0) {
        return uverbs::open(adapter, flags).map_or_else(fail, IntoRawFd::into_raw_fd);
    }
    let access = match flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) {
        libc::O_RDONLY => Access::Read,
        _ => Access::Write,
    };
    // SAFETY: the caller passes null or a C string.
    unsafe { through(path, access, call) }
}

unsafe fn streaming(path: Path, mode: Path, call: impl FnOnce(Path) -> Any) -> Any {
    // SAFETY: `fopen` takes a C string as its mode.
    let mode = unsafe { CStr::from_ptr(mode) }.to_bytes();
    let is_read = mode.starts_with(b"r") && !mode.contains(&b'+');
    // SAFETY: the caller passes null or a C string.
    unsafe { through(path, if is_read { Access::Read } else { Access::Write }, call) }
}

/// `call` returns null or a canonical path, from which this takes the directory of the tree.
unsafe fn resolving(path: Path, call: impl FnOnce(Path) -> *mut c_char) -> *mut c_char {
    // SAFETY: the caller passes null or a C string.
    let redirect = match unsafe { redirect(path, Access::Look) } {
        Ok(Some(redirect)) => redirect,
        Ok(None) => return call(path),
        Err(error) => return fail(error),
    };
    let found = call(redirect.path.as_ptr());
    // SAFETY: what is found is a C string that may be written, and the rest of it is shorter.
    unsafe {
        if !found.is_null()
            && let whole = CStr::from_ptr(found).to_bytes_with_nul()
            && let Some(rest) = whole.strip_prefix(redirect.root).filter(|rest| rest[0] == b'/')
        {
            let len = rest.len();
            ptr::copy(found.add(redirect.root.len()), found, len);
        }
    }
    found
}
