//! Releasing the GIL safely. Python ends a thread that takes it back during finalization by unwinding,
//! which aborts the process if that reaches Rust. So no thread may be without the GIL in here by then.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};
use std::time::Duration;

use pyo3::marker::Ungil;
use pyo3::prelude::*;

use crate::errors::invalid;

static g_exiting_thread: OnceLock<ThreadId> = OnceLock::new();
static g_detached: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, which is short, without the GIL.
pub fn detach<T: Ungil>(py: Python<'_>, work: impl FnOnce() -> T + Ungil) -> PyResult<T> {
    if g_exiting_thread.get().is_some_and(|&id| id != thread::current().id()) {
        return Err(invalid("the interpreter is exiting"));
    }
    g_detached.fetch_add(1, SeqCst);
    let output = py.detach(work);
    g_detached.fetch_sub(1, SeqCst);
    Ok(output)
}

/// Makes other threads' waits raise, and waits until none is in one.
#[pyfunction]
pub fn prepare_to_exit(py: Python<'_>) {
    g_exiting_thread.get_or_init(|| thread::current().id());
    // The limit is for a forked child, which has its parent's count but not those threads.
    let waits = (0..1000).take_while(|_| g_detached.load(SeqCst) > 0);
    waits.for_each(|_| py.detach(|| thread::sleep(Duration::from_millis(1))));
}
