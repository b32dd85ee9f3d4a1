//! A thread for calls that block, such as registrations.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use tokio::sync::oneshot;

use crate::Error;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order, until it is dropped and they have all run.
#[derive(Debug)]
pub(super) struct Worker(Option<mpsc::Sender<Job>>);

impl Worker {
    /// With `is_inline` jobs run in their callers, so that a simulated run repeats.
    pub(super) fn construct(name: &str, is_inline: bool) -> Result<Self, Error> {
        if is_inline {
            return Ok(Self(None));
        }
        let (sender, jobs) = mpsc::channel::<Job>();
        // A job may drop an owner, which is the program's code.
        let work = || jobs.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(job)));
        let started = thread::Builder::new().name(name.into()).spawn(work);
        started.map_err(crate::device::Error::os("start an engine's thread"))?;
        Ok(Self(Some(sender)))
    }

    pub(super) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        match &self.0 {
            Some(sender) => _ = sender.send(Box::new(job)),
            None => job(),
        }
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, result) = oneshot::channel();
        self.spawn(|| _ = reply.send(job()));
        result.await.map_err(|_| Error::invalid("a panic has interrupted the call"))
    }
}
