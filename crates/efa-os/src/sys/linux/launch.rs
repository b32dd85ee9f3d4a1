//! Starting a program with preloaded libraries.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Whether this system has `LD_PRELOAD`. Without it, [`exec`] and [`link_privately`] fail.
pub const HAS_PRELOAD: bool = true;

/// Replaces this process with `command`. Returns only on failure.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}

/// Returns a symbolic link to `target` that this user owns, and whose path starts with `stem`.
///
/// # Errors
/// The link cannot be created, or another user or target has its name.
pub fn link_privately(target: &Path, stem: &Path) -> io::Result<PathBuf> {
    let (user, mut hasher) = (rustix::process::geteuid().as_raw(), DefaultHasher::new());
    target.hash(&mut hasher);
    let mut link = stem.to_owned();
    link.as_mut_os_string().push(format!("-{user}-{:x}", hasher.finish()));
    let made = symlink(target, &link);
    let is_ours = link.symlink_metadata().is_ok_and(|link| link.uid() == user)
        && link.read_link().is_ok_and(|found| found == target);
    if is_ours { Ok(link) } else { made.and(Err(ErrorKind::AlreadyExists.into())) }
}
