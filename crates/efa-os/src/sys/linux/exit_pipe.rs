//! A pipe by which a process shows that it runs. Only that process holds the writing end, and never
//! writes, so the readers see a hang-up when it exits or calls `exec`. A pidfd would miss the
//! `exec`.

use std::cell::Cell;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::{ExitWatch, fork};
use crate::process::ExitPipeId;

/// The ends of exit pipes that this process holds.
pub(super) struct Ends {
    own: Option<OwnEnd>,
    watches: Vec<Weak<ExitWatch>>,
    /// `watches` are those of the process from which this one was forked.
    are_inherited: bool,
}

impl Ends {
    pub(super) fn watches(&mut self) -> &mut Vec<Weak<ExitWatch>> {
        if mem::take(&mut self.are_inherited) {
            self.watches.clear();
        }
        &mut self.watches
    }
}

struct OwnEnd {
    _writer: OwnedFd,
    id: ExitPipeId,
    users: usize,
}

static g_ends: Mutex<Ends> =
    Mutex::new(Ends { own: None, watches: Vec::new(), are_inherited: false });

thread_local! {
    /// The lock, while this thread forks. It has no destructor, which would outlive the library.
    static g_forking: Cell<Option<ManuallyDrop<MutexGuard<'static, Ends>>>> =
        const { Cell::new(None) };
}

pub(super) fn lock() -> MutexGuard<'static, Ends> {
    g_ends.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    g_forking.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(g_forking.take().map(ManuallyDrop::into_inner));
}

/// A child must not keep its parent's pipe open. It may close the descriptors that it has
/// inherited, so it does not share the watches either.
extern "C" fn in_child() {
    if let Some(mut ends) = g_forking.take().map(ManuallyDrop::into_inner) {
        ends.own = None;
        // The allocator may not be usable yet, so they are dropped later.
        ends.are_inherited = true;
    }
}

/// A share in this process's exit pipe, which takes one descriptor while there is any share.
///
/// A child that is made without the C library's `fork` keeps the pipe open until it calls `exec`.
#[derive(Debug)]
pub struct ExitPipe(ExitPipeId);

impl ExitPipe {
    /// Takes a share, and creates the pipe if this is the first.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn construct() -> io::Result<Self> {
        static g_is_registered: OnceLock<bool> = OnceLock::new();
        // SAFETY: `in_child` takes no lock. It releases the one that its own thread holds.
        unsafe {
            fork::register_once(
                &g_is_registered,
                [Some(before_fork), Some(in_parent), Some(in_child)],
            )?;
        }
        let mut ends = lock();
        let own = match &mut ends.own {
            Some(own) => own,
            none => {
                let writer = OwnedFd::from(io::pipe()?.1);
                let inode = rustix::fs::fstat(&writer)?.st_ino;
                let id = ExitPipeId { number: writer.as_raw_fd() as u32, inode };
                none.insert(OwnEnd { _writer: writer, id, users: 0 })
            }
        };
        own.users += 1;
        Ok(Self(own.id))
    }

    /// Returns what a peer needs for an [`ExitWatch`].
    pub fn id(&self) -> ExitPipeId {
        self.0
    }
}

impl Drop for ExitPipe {
    fn drop(&mut self) {
        // In a forked child the pipe is another one, or none.
        lock().own.take_if(|own| {
            own.users -= usize::from(own.id == self.0);
            own.users == 0
        });
    }
}
