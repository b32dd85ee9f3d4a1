//! The socket files of listeners, since macOS has no abstract socket names.
//!
//! Each listener has a socket and a pid file, which is a symbolic link whose target is its process
//! id. Both are in the temporary directory that the system keeps for this user alone.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::sys::fallback::digest;

const PID_FILE: &str = "pid";

fn directory() -> io::Result<PathBuf> {
    let mut path = [0; 1024];
    // SAFETY: `path` has room for that many bytes.
    match unsafe { libc::confstr(libc::_CS_DARWIN_USER_TEMP_DIR, path.as_mut_ptr().cast(), 1024) } {
        0 => Err(io::Error::last_os_error()),
        _ => {
            let path = CStr::from_bytes_until_nul(&path).map_err(io::Error::other)?;
            Ok(Path::new(OsStr::from_bytes(path.to_bytes())).join("efa-rs"))
        }
    }
}

/// Returns the socket path for `name`. It is hashed, since a path may have only 103 bytes.
pub(super) fn socket(name: &str) -> io::Result<PathBuf> {
    Ok(directory()?.join(format!("{:x}", digest(name.as_bytes()))))
}

/// Writes the pid file of `socket`, after removing the files of killed processes.
pub(super) fn write_pid_file(socket: &Path) -> io::Result<()> {
    let directory = directory()?;
    fs::create_dir_all(&directory)?;
    let paths = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
    paths.filter(|path| is_owner_alive(path) == Some(false)).for_each(|path| remove(&path));
    symlink(process::id().to_string(), socket.with_extension(PID_FILE))
}

/// Whether the process in the pid file of `socket` is alive. `None` if there is no such file.
pub(super) fn is_owner_alive(socket: &Path) -> Option<bool> {
    let id = fs::read_link(socket.with_extension(PID_FILE)).ok()?.to_str()?.parse::<i32>().ok();
    Some(test_kill_process(Pid::from_raw(id.filter(|&id| id > 0)?)?) != Err(Errno::SRCH))
}

pub(super) fn remove(socket: &Path) {
    _ = fs::remove_file(socket.with_extension(""));
    _ = fs::remove_file(socket.with_extension(PID_FILE));
}
