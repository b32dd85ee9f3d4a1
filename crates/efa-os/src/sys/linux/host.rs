//! The identity of this host, and a secret of this user on it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::host::random;

/// Returns a number that is equal in all processes that can reach each other's
/// [`Listener`](crate::ipc::Listener)s: the same boot of one kernel, and the same network
/// namespace.
///
/// # Errors
/// `/proc` is not mounted.
pub fn host_id() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.replace('-', "");
    let boot = u128::from_str_radix(boot.trim(), 16).map_err(io::Error::other)?;
    Ok((boot >> 64) as u64 ^ boot as u64 ^ fs::metadata("/proc/self/ns/net")?.ino())
}

/// Returns random text that all processes of this user on this host know, and no other user does.
/// If `/dev/shm` cannot hold it, this process gets a secret of its own.
pub fn user_secret() -> &'static str {
    static g_secret: OnceLock<String> = OnceLock::new();
    g_secret.get_or_init(|| {
        let fresh = format!("{:016x}{:016x}", random(), random());
        share(&fresh).unwrap_or_else(|error| {
            tracing::warn!(
                "other processes of this host are reached through the adapter: \
                 cannot keep a secret in /dev/shm: {error}"
            );
            fresh
        })
    })
}

/// Creating a symbolic link is atomic, so the first process's secret wins without a lock.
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

/// Returns the seconds and nanoseconds of a clock that moves only with the kernel's tick, and takes a few nanoseconds to read.
#[inline(always)]
pub fn coarse_now() -> (i64, i64) {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    (now.tv_sec, now.tv_nsec)
}
