//! An endpoint or a rail group that is progressed by a tokio task.

/// Calls a method that both [`Ep`] and [`Rails`] have on the wrapped endpoint.
macro_rules! either {
    ($endpoint:expr, $($call:tt)*) => {
        match $endpoint.as_either() {
            $crate::async_ep::Either::Ep(ep) => ep.$($call)*,
            $crate::async_ep::Either::Rails(rails) => rails.$($call)*,
        }
    };
}

mod cancel_guard;
mod dropped_recv;
mod operations;
mod progress_task;
mod room;
mod shared;

use std::sync::Arc;

use efa_os::wait::Readiness;

use self::progress_task::ProgressTask;
pub use self::room::Room;
use self::shared::Shared;
use crate::{Completion, CqSource, Endpoint, Ep, Error, Rails, Waiter};

/// An endpoint whose progress an [`AsyncEp`] can drive: an [`Ep`] or a [`Rails`].
pub trait Driven: Sealed + std::fmt::Debug + Send + 'static {}

impl Driven for Ep {}
impl Driven for Rails {}

pub trait Sealed: CqSource<Completion = Completion> {
    fn as_either(&mut self) -> Either<'_>;
}

pub enum Either<'a> {
    Ep(&'a mut Ep),
    Rails(&'a mut Rails),
}

impl Sealed for Ep {
    fn as_either(&mut self) -> Either<'_> {
        Either::Ep(self)
    }
}

impl Sealed for Rails {
    fn as_either(&mut self) -> Either<'_> {
        Either::Rails(self)
    }
}

/// An [`Ep`] or a [`Rails`] whose operations are futures. Clones share the endpoint.
///
/// A tokio task progresses the endpoint, and sleeps while it is idle. The endpoint closes
/// with the last clone. A future posts its operation when first polled, waits if a queue is full,
/// and always returns a [`Completion`](crate::Completion) with the buffer.
///
/// A future may be dropped or forgotten at any moment, since the endpoint owns the buffer. A send,
/// write or read that was posted then continues unreported. A dropped receive or wait for
/// immediates loses nothing: see [`recv`](Self::recv) and [`landed`](Self::landed).
///
/// ```
/// # use efa_ext::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
/// let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
/// let ep = AsyncEp::open(Ep::open(&Av::open(&domain), &EpAttr::sleeping())?)?;
/// let peer = ep.with(|ep| ep.av().insert(ep.addr()))?;
///
/// ep.send(Buf::copy_of(&domain, b"ping")?, Msg::to(peer).tag(7)).await.result?;
/// let received = ep.recv(Buf::new(&domain, 4)?, Match::tag(7)).await.into_buf()?;
/// assert_eq!(&received[..], b"ping");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct AsyncEp<E: Driven = Ep>(Arc<Shared<E>>);

impl<E: Driven> AsyncEp<E> {
    /// Spawns the progress task of `endpoint`, and turns on its immediate counters.
    ///
    /// # Panics
    /// If the current runtime was built without `enable_io`, as tokio's own sockets do.
    ///
    /// # Errors
    /// There is no tokio runtime, or `endpoint` is not idle or [may not
    /// sleep](crate::EpAttr::sleeping).
    pub fn open(mut endpoint: E) -> Result<Self, Error> {
        let runtime = tokio::runtime::Handle::try_current();
        let runtime = runtime.map_err(|why| Error::invalid(why.to_string()))?;
        let may_sleep = match endpoint.as_either() {
            Either::Ep(ep) => {
                ep.count_immediates();
                ep.as_raw().may_sleep()
            }
            Either::Rails(group) => group.rails()[0].may_sleep(),
        };
        let why = "the endpoint would spin: open it with `EpAttr::sleeping()`";
        may_sleep.then_some(()).ok_or_else(|| Error::invalid(why))?;
        let why = "the endpoint has operations outstanding, or completions unread";
        either!(endpoint, is_idle()).then_some(()).ok_or_else(|| Error::invalid(why))?;
        let waiter = Waiter::construct()?;
        let readiness = Readiness::construct(waiter.wait_handle())
            .map_err(crate::device::Error::os("let tokio watch an endpoint"))?;
        let shared = Arc::new(Shared::construct(endpoint, waiter.clone()));
        runtime.spawn(ProgressTask(Arc::downgrade(&shared)).run(readiness, waiter));
        Ok(Self(shared))
    }

    /// Closes this handle, as dropping does.
    pub fn close(self) {}

    /// Calls `inspect` with the endpoint, for its address, buffers or statistics. `inspect` must
    /// not use this handle or drop its futures.
    pub fn with<T>(&self, inspect: impl FnOnce(&E) -> T) -> T {
        inspect(self.0.lock().endpoint())
    }
}

impl<E: Driven> Clone for AsyncEp<E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
