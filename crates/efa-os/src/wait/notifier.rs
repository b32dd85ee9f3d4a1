//! Waking a thread that sleeps on handles.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::WaitHandle;
use crate::sys::native::Event;

/// A handle that any thread can make ready. Clones are the same bell.
///
/// Ringing costs a system call only while it is armed. A sleeper arms it, looks once more for what
/// it waits for, and then sleeps.
#[derive(Clone, Debug)]
pub struct Notifier(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    event: Event,
    is_armed: AtomicBool,
}

impl Notifier {
    /// Makes one that is silent and not armed.
    pub fn construct() -> io::Result<Self> {
        let event = Event::construct()?;
        Ok(Self(Arc::new(Inner { event, is_armed: AtomicBool::new(false) })))
    }

    /// Silences it, and lets the next ring through.
    pub fn arm(&self) {
        self.0.event.reset();
        self.0.is_armed.store(true, SeqCst);
    }

    /// Whether it has been armed and not rung since.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.0.is_armed.load(SeqCst)
    }

    /// Makes its handle ready, if it is armed.
    #[inline]
    pub fn notify(&self) {
        if self.is_armed() && self.0.is_armed.swap(false, SeqCst) {
            self.0.event.set();
        }
    }

    /// Ready from a ring until it is armed again.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.event.wait_handle()
    }
}

impl PartialEq for Notifier {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
