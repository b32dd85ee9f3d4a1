//! A future that Python polls itself. It takes effect only in a poll, so one that Python gives up, by
//! Ctrl-C or by cancelling a task, loses nothing.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use efa_ext::Error;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::errors::{duration, raise};
use crate::exit::detach;
use crate::wakeups::Wakeups;

/// How often a wait looks for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A result that becomes an object once the GIL is held.
type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Erased = Pin<Box<dyn Future<Output = Result<Output, Error>> + Send>>;

#[pyclass(frozen, module = "efa._native")]
pub struct Operation(Mutex<Option<Erased>>);

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Operation {
    pub fn new<T>(future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let convert = |value: T| Box::new(|py: Python<'_>| value.into_py_any(py)) as Output;
        Self(Mutex::new(Some(Box::pin(async move { future.await.map(convert) }))))
    }

    /// Returns an operation that cannot fail, and whose result is `None`.
    pub fn infallible(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::unit(async {
            future.await;
            Ok(())
        })
    }

    /// Returns an operation whose result is `None`.
    pub fn unit(future: impl Future<Output = Result<(), Error>> + Send + 'static) -> Self {
        Self::new(async { future.await.map(|()| None::<bool>) })
    }

    fn poll_with(&self, waker: &Waker) -> Poll<Result<Output, Error>> {
        let mut future = self.0.try_lock().ok();
        let Some(slot @ Some(_)) = future.as_deref_mut() else {
            return Poll::Ready(Err(Error::invalid("an operation has only one waiter")));
        };
        let poll = slot
            .as_mut()
            .map_or(Poll::Pending, |it| it.as_mut().poll(&mut Context::from_waker(waker)));
        slot.take_if(|_| poll.is_ready());
        poll
    }
}

#[pymethods]
impl Operation {
    /// Blocks without the GIL. The operation is dropped if that raises.
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let (start, timeout) = (Instant::now(), duration(timeout)?.unwrap_or(Duration::MAX));
        let waker = Waker::from(Arc::new(Unparker(thread::current())));
        let wait = || loop {
            // Before the poll, whose result an exception would lose.
            py.check_signals()?;
            let left = timeout.saturating_sub(start.elapsed());
            match self.poll_with(&waker) {
                Poll::Ready(result) => return result.map_err(raise)?(py),
                Poll::Pending if left.is_zero() => return Err(raise(Error::TimedOut)),
                Poll::Pending => detach(py, || thread::park_timeout(left.min(SIGNAL_INTERVAL)))?,
            }
        };
        wait().inspect_err(|_| self.abandon())
    }

    /// Returns the result in a tuple, or else `None` and makes `wakeups` give `token` when it is time
    /// to poll again.
    fn poll(
        &self,
        py: Python<'_>,
        wakeups: &Wakeups,
        token: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        match self.poll_with(&wakeups.waker(token)) {
            Poll::Ready(result) => result.map_err(raise)?(py).map(|value| Some((value,))),
            Poll::Pending => Ok(None),
        }
    }

    /// Drops the future now, since a traceback may keep this object for long.
    fn abandon(&self) {
        _ = self.0.try_lock().map(|mut future| future.take());
    }

    #[staticmethod]
    fn check_timeout(timeout: Option<f64>) -> PyResult<()> {
        duration(timeout).map(drop)
    }
}
