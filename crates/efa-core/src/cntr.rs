//! The counter (`fid_cntr`), which counts operations without a completion for each.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use efa_device::CntrOps;

use crate::{Error, Flags, Waiter};

/// Counts the successes and failures of any number of endpoints. Clones share one counter.
///
/// The counter changes only while those endpoints are progressed.
#[derive(Clone, Debug)]
pub struct Cntr(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    value: AtomicU64,
    errors: AtomicU64,
    /// An operation has failed since `errors` was last read.
    has_new_failure: AtomicBool,
    waiter: Option<Waiter>,
}

impl Cntr {
    /// The kinds of operation that can be counted.
    pub const KINDS: Flags = Flags::SEND
        .union(Flags::RECV)
        .union(Flags::READ)
        .union(Flags::WRITE)
        .union(Flags::REMOTE_READ)
        .union(Flags::REMOTE_WRITE);

    /// Returns the work requests that a hardware counter of these `kinds` counts.
    ///
    /// # Errors
    /// `kinds` is not within [`KINDS`](Self::KINDS).
    pub fn ops_of(kinds: Flags) -> Result<CntrOps, Error> {
        if !Self::KINDS.contains(kinds) {
            return Err(Error::invalid(format!("{:?} cannot be counted", kinds - Self::KINDS)));
        }
        let pairs = [
            (Flags::SEND, CntrOps::SEND),
            (Flags::RECV, CntrOps::RECV),
            (Flags::READ, CntrOps::READ),
            (Flags::WRITE, CntrOps::WRITE),
            (Flags::REMOTE_READ, CntrOps::REMOTE_READ),
            (Flags::REMOTE_WRITE, CntrOps::REMOTE_WRITE),
        ];
        Ok(pairs.into_iter().filter(|&(kind, _)| kinds.contains(kind)).map(|(_, op)| op).collect())
    }

    /// Opens a counter at zero.
    pub fn open() -> Self {
        Self(Arc::default())
    }

    /// Opens a counter at zero that wakes `waiter` on each change.
    pub fn open_with(waiter: &Waiter) -> Self {
        Self(Arc::new(Inner { waiter: Some(waiter.clone()), ..Inner::default() }))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Returns the number of successes.
    #[inline]
    pub fn value(&self) -> u64 {
        self.0.value.load(SeqCst)
    }

    /// Returns the number of failures.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.take_new_failure();
        self.0.errors.load(SeqCst)
    }

    /// Returns the failure count that a wait compares against. An unread failure is left out, so
    /// that an operation which failed inside its own post still ends the wait.
    pub fn errors_before_wait(&self) -> u64 {
        let new = self.take_new_failure();
        self.0.errors.load(SeqCst).wrapping_sub(new.into())
    }

    #[inline]
    fn take_new_failure(&self) -> bool {
        self.0.has_new_failure.load(SeqCst) && self.0.has_new_failure.swap(false, SeqCst)
    }

    pub(crate) fn add_failure(&self) {
        self.0.has_new_failure.store(true, SeqCst);
        self.add_errors(1);
    }

    /// Adds to the successes.
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.value.fetch_add(count, SeqCst);
        self.wake();
    }

    /// Adds to the failures.
    pub fn add_errors(&self, count: u64) {
        self.0.errors.fetch_add(count, SeqCst);
        self.wake();
    }

    /// Sets the successes.
    pub fn set(&self, count: u64) {
        self.0.value.store(count, SeqCst);
        self.wake();
    }

    /// Sets the failures.
    pub fn set_errors(&self, count: u64) {
        self.take_new_failure();
        self.0.errors.store(count, SeqCst);
        self.wake();
    }

    #[inline]
    fn wake(&self) {
        self.0.waiter.iter().for_each(Waiter::wake);
    }
}
