//! Random bits that all processes of this user on this host know, and no other user does.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::host;

/// If it cannot be shared, this process has one of its own.
pub fn user_secret() -> &'static str {
    static g_secret: OnceLock<String> = OnceLock::new();
    g_secret.get_or_init(|| {
        let fresh = format!("{:016x}{:016x}", host::random(), host::random());
        share(&fresh).unwrap_or_else(|error| {
            tracing::warn!("other processes of this host are reached through the adapter: cannot keep a secret in /dev/shm: {error}");
            fresh
        })
    })
}

/// A link is made whole in one step, so the first process's holds with no lock.
fn share(fresh: &str) -> io::Result<String> {
    let user = rustix::process::geteuid().as_raw();
    let directory = PathBuf::from(format!("/dev/shm/efa-rs-{user}"));
    let made = DirBuilder::new().mode(0o700).create(&directory);
    let found = fs::symlink_metadata(&directory).map_err(|error| made.err().unwrap_or(error))?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is open to other users", directory.display())));
    }
    let link = directory.join("secret");
    let made = symlink(fresh, &link);
    let secret = fs::read_link(&link).map_err(|error| made.err().unwrap_or(error))?;
    Ok(secret.to_string_lossy().into_owned())
}
