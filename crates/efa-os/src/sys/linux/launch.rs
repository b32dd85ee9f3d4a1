//! Starting a program with libraries put into it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Whether `LD_PRELOAD` puts a library into a program. If not, [`exec`] and [`link_privately`] fail.
pub const HAS_PRELOAD: bool = true;

/// Replaces this process with `command`, or says why not.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}

/// A link to `target` that belongs to this user, whose name starts with `stem`.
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
