//! What a completion queue needs of an endpoint.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use efa_os::wait::{Notifier, WaitHandle};

use crate::Side;

/// An endpoint, or a way to reach one, as a [`Cq`](crate::Cq) sees it.
///
/// A queue may own its endpoints, which costs nothing. To have different queues for sending and
/// receiving, or to post from other threads, bind an `Rc<RefCell<_>>` or an `Arc<Mutex<_>>`.
///
/// Only the crates of efa-rs implement it, and its methods are theirs.
pub trait CqSource {
    /// What it reports.
    type Completion;

    /// Drives the endpoint, then gives `take` up to `max` completions, or until it breaks.
    /// A `max` of `usize::MAX` asks for what has completed already, without driving it.
    fn drain(
        &mut self,
        side: Side,
        max: usize,
        take: impl FnMut(Self::Completion) -> ControlFlow<()>,
    );

    /// Says how long the caller may sleep on its wait handles and `bell` without missing a
    /// completion of `side` or holding up the endpoint. Zero means "poll again".
    fn arm(&mut self, side: Side, bell: &Notifier) -> Duration;

    /// Shows `each` of them. They last as long as the endpoint.
    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>));
}

macro_rules! shared_source {
    ($type:ty, |$this:ident| $endpoint:expr) => {
        impl<S: CqSource> CqSource for $type {
            type Completion = S::Completion;

            fn drain(
                &mut self,
                side: Side,
                max: usize,
                take: impl FnMut(S::Completion) -> ControlFlow<()>,
            ) {
                let $this = self;
                $endpoint.drain(side, max, take);
            }

            fn arm(&mut self, side: Side, bell: &Notifier) -> Duration {
                let $this = self;
                $endpoint.arm(side, bell)
            }

            fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
                let $this = self;
                $endpoint.wait_handles(each);
            }
        }
    };
}

shared_source!(Rc<RefCell<S>>, |cell| cell.borrow_mut());
shared_source!(Arc<Mutex<S>>, |mutex| mutex.lock().unwrap_or_else(PoisonError::into_inner));
