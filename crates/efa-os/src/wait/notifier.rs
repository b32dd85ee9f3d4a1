//! Waking a thread that is blocked on wait handles.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::WaitHandle;
use crate::sys::native::Event;

/// A wait handle that any thread can make ready. Clones share one handle.
///
/// Notifying costs a system call only while the notifier is armed. A waiter arms it, checks its
/// condition once more, and then blocks.
#[derive(Clone, Debug)]
pub struct Notifier(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    event: Event,
    is_armed: AtomicBool,
}

impl Notifier {
    /// Creates a notifier that is neither ready nor armed.
    ///
    /// # Errors
    /// The process has no descriptor left.
    pub fn construct() -> io::Result<Self> {
        let event = Event::construct()?;
        Ok(Self(Arc::new(Inner { event, is_armed: AtomicBool::new(false) })))
    }

    /// Makes the handle not ready, and lets the next [`notify`](Self::notify) through.
    pub fn arm(&self) {
        self.0.event.reset();
        self.0.is_armed.store(true, SeqCst);
    }

    /// Whether the notifier has been armed, and not notified since.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.0.is_armed.load(SeqCst)
    }

    /// Makes the handle ready, if the notifier is armed.
    #[inline]
    pub fn notify(&self) {
        if self.is_armed() && self.0.is_armed.swap(false, SeqCst) {
            self.0.event.set();
        }
    }

    /// Returns the handle, which is ready from a notification until the next [`arm`](Self::arm).
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.0.event.wait_handle()
    }
}

impl PartialEq for Notifier {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
