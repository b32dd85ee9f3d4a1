//! Another process of this user: opening its shared memory through `/proc`, and cross-memory attach
//! (`process_vm_readv`, `process_vm_writev`).

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::AtomicUsize;

use rustix::io::Errno;

use super::{Handle, Link};

/// Whether one process can copy to and from another's memory.
pub const HAS_PEER_MEMORY: bool = true;

/// Returns the number with which another process opens `handle` in [`Process::shared_memory`].
pub fn handle_number(handle: &Handle) -> u32 {
    handle.as_raw_fd() as u32
}

/// A process in the same PID namespace as this one.
#[derive(Clone, Copy, Debug)]
pub struct Process(i32);

impl Process {
    /// Returns the process at the other end of `link`.
    ///
    /// # Errors
    /// That process is in another PID namespace, or `/proc` does not show it.
    pub fn of(link: &Link) -> io::Result<Self> {
        let other_namespace = || io::Error::other("it is in another PID namespace");
        let pid = link.process().ok_or_else(other_namespace)?;
        let is_own_proc =
            fs::read_link("/proc/self")? == Path::new(&std::process::id().to_string());
        let namespace = |name: &str| fs::read_link(format!("/proc/{name}/ns/pid"));
        if is_own_proc && namespace(&pid.to_string())? == namespace("self")? {
            Ok(Self(pid))
        } else {
            Err(other_namespace())
        }
    }

    pub(super) fn id(self) -> i32 {
        self.0
    }

    /// Returns the inode of the process's descriptor `number`, by which a file can be recognised.
    ///
    /// # Errors
    /// The process has no such descriptor, or the kernel forbids the access.
    pub fn inode(self, number: u32) -> io::Result<u64> {
        Ok(rustix::fs::stat(format!("/proc/{}/fd/{number}", self.0))?.st_ino)
    }

    /// Opens the process's descriptor `number`, which must be shared memory with this `label`.
    ///
    /// # Errors
    /// `NotFound` if it is something else, and `PermissionDenied` if the kernel forbids the access.
    pub fn shared_memory(self, number: u32, label: &str) -> io::Result<Handle> {
        let (path, wanted) =
            (format!("/proc/{}/fd/{number}", self.0), format!("/memfd:{label} (deleted)"));
        if fs::read_link(&path)? != Path::new(&wanted) {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(File::options().read(true).write(true).open(path)?.into())
    }

    /// Searches the process's descriptors for shared memory with this `label`, and opens it.
    ///
    /// # Errors
    /// `NotFound` if there is none, and `PermissionDenied` if the kernel forbids the access.
    pub fn find_shared_memory(self, label: &str) -> io::Result<Handle> {
        for entry in fs::read_dir(format!("/proc/{}/fd", self.0))? {
            let number = entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
            match self.shared_memory(number, label) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened,
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    /// Reads the `u64` at `address` in the process.
    ///
    /// # Errors
    /// The process has exited, the address is not mapped, or the kernel forbids the access.
    pub fn read_u64(self, address: u64) -> io::Result<u64> {
        let mut word = 0_u64;
        let here = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of_val(&word) };
        let there = libc::iovec { iov_base: address as *mut _, ..here };
        // SAFETY: the kernel writes only `word`, and checks the other range.
        let copied = unsafe { libc::process_vm_readv(self.0, &here, 1, &there, 1, 0) };
        if copied < 0 { Err(io::Error::last_os_error()) } else { Ok(word) }
    }

    /// Copies between the local range `here` and the remote address and length in `there`, which
    /// the kernel reads only once the call has begun. Returns how many bytes moved.
    ///
    /// # Errors
    /// The process has exited, a range is not mapped, or the kernel forbids the access.
    ///
    /// # Safety
    /// If `is_write`, `here` is readable. Otherwise it is writable, and no reference to it exists.
    pub unsafe fn copy(
        self,
        here: Range<usize>,
        there: &[AtomicUsize; 2],
        is_write: bool,
    ) -> io::Result<usize> {
        let call = if is_write { libc::process_vm_writev } else { libc::process_vm_readv };
        let here = libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(here.start),
            iov_len: here.len(),
        };
        // SAFETY: `there` has the layout of an iovec, and the kernel checks the range in it. This
        // function's contract allows the access to `here`.
        let copied = unsafe { call(self.0, &here, 1, there.as_ptr().cast(), 1, 0) };
        usize::try_from(copied).map_err(|_| io::Error::last_os_error())
    }
}

/// A process id (the high half) with the process's start time, so that a reused id differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(pub u64);

impl ProcessId {
    /// Returns the id of the calling process.
    ///
    /// # Errors
    /// `/proc` cannot be read.
    pub fn this_process() -> io::Result<Self> {
        Self::with_pid(std::process::id())
    }

    /// Returns the kernel's id of the calling thread.
    pub fn this_thread() -> u32 {
        rustix::thread::gettid().as_raw_nonzero().get() as u32
    }

    fn with_pid(pid: u32) -> io::Result<Self> {
        const START_TIME: usize = 19;
        let start: u64 =
            stat(&format!("/proc/{pid}"), START_TIME)?.parse().map_err(io::Error::other)?;
        Ok(Self(u64::from(pid) << 32 | start & u64::from(u32::MAX)))
    }

    /// Whether all threads of this process are known to have exited. The first may exit before the others.
    pub fn has_exited(self) -> bool {
        const THREADS: usize = 17;
        let pid = (self.0 >> 32) as u32;
        self.state(pid).is_none_or(|state| {
            "ZX".contains(&state)
                && stat(&format!("/proc/{pid}"), THREADS).is_ok_and(|it| it == "1")
        })
    }

    /// Whether `thread` of this process is known to have exited.
    pub fn has_ended(self, thread: u32) -> bool {
        self.state(thread).is_none_or(|state| "ZX".contains(&state))
    }

    /// Whether `thread` of this process is running or waits for a core. Asking needs no right to trace it.
    pub fn is_runnable(self, thread: u32) -> bool {
        self.state(thread).is_some_and(|state| state == "R")
    }

    /// Whether `thread` of this process is stopped, or is blocked in a system call other than a
    /// cross-memory copy, as it may be in a signal handler.
    pub fn is_blocked(self, thread: u32) -> bool {
        const COPIES: [libc::c_long; 4] = [
            libc::SYS_process_vm_readv,
            libc::SYS_process_vm_writev,
            libc::SYS_preadv,
            libc::SYS_pwritev,
        ];
        // For a thread that is not blocked, the file says `running` in place of a number.
        let call = fs::read_to_string(format!("/proc/{}/task/{thread}/syscall", self.0 >> 32));
        let call = call.ok().and_then(|line| line.split(' ').next()?.parse().ok());
        // A thread that waits in a page fault shows -1, and will restart its sequence too.
        call.is_some_and(|call| !COPIES.contains(&call))
            || self.state(thread).is_some_and(|state| "Tt".contains(&state))
    }

    /// Returns the thread's state letter, or `None` if there is no such thread. A thread that
    /// cannot be inspected counts as running.
    fn state(self, thread: u32) -> Option<String> {
        let pid = (self.0 >> 32) as u32;
        let state = || {
            (Self::with_pid(pid)? == self)
                .then(|| stat(&format!("/proc/{pid}/task/{thread}"), 0))
                .transpose()
        };
        state().unwrap_or_else(|error: io::Error| {
            let has_ended =
                matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH));
            (!has_ended).then(|| "R".to_owned())
        })
    }
}

/// Returns a field of a task's `stat` file, counted from the one after the task's name.
fn stat(task: &str, index: usize) -> io::Result<String> {
    let line = fs::read(format!("{task}/stat"))?;
    let fields =
        String::from_utf8_lossy(line.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    fields.split_whitespace().nth(index).map(str::to_owned).ok_or(Errno::SRCH.into())
}
