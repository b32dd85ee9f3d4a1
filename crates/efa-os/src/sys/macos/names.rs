//! Where listeners are, since macOS has no socket names but paths.
//!
//! Each has a socket and a claim, which is a symbolic link whose text is a process's id. Both are
//! in the temporary directory that the system keeps for this user alone.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::sys::fallback::digest;

const CLAIM: &str = "pid";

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

/// The socket of `name`. A socket's path has at most 103 bytes.
pub(super) fn socket(name: &str) -> io::Result<PathBuf> {
    Ok(directory()?.join(format!("{:x}", digest(name.as_bytes()))))
}

/// Claims `socket` for this process, and first removes what killed ones have left.
pub(super) fn claim(socket: &Path) -> io::Result<()> {
    let directory = directory()?;
    fs::create_dir_all(&directory)?;
    let paths = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
    paths.filter(|path| is_claimed(path) == Some(false)).for_each(|path| forget(&path));
    symlink(process::id().to_string(), socket.with_extension(CLAIM))
}

/// Whether the process that claimed `socket` lives, if any did.
pub(super) fn is_claimed(socket: &Path) -> Option<bool> {
    let id = fs::read_link(socket.with_extension(CLAIM)).ok()?.to_str()?.parse::<i32>().ok();
    Some(test_kill_process(Pid::from_raw(id.filter(|&id| id > 0)?)?) != Err(Errno::SRCH))
}

pub(super) fn forget(socket: &Path) {
    _ = fs::remove_file(socket.with_extension(""));
    _ = fs::remove_file(socket.with_extension(CLAIM));
}
