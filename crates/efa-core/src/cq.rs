//! The completion queue, which drives the endpoints bound to it and gathers their completions.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::internal::Notifier;
use crate::{CqEntry, Error, FiAddr, Side, WaitHandle, Waiter};

/// Names an endpoint within its [`Cq`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding(u64);

/// A completion queue for any number of endpoints. A lone endpoint needs none: poll it directly.
#[derive(Debug)]
pub struct Cq<S: CqSource> {
    /// In the order of their bindings.
    bound: Vec<(Binding, Side, S)>,
    bindings_made: u64,
    /// Who is read first next time, so that a busy endpoint cannot starve the others.
    first: usize,
    /// Taken from an endpoint and not yet read: an error, or what an unbound endpoint left.
    pending: VecDeque<S::Completion>,
    waiter: Option<Waiter>,
    /// The waiter cannot watch some endpoint, so it must not sleep.
    must_spin: bool,
}

impl<S: CqSource> Cq<S> {
    /// Opens a queue with no endpoints.
    pub fn open() -> Self {
        Self {
            bound: Vec::new(),
            bindings_made: 0,
            first: 0,
            pending: VecDeque::new(),
            waiter: None,
            must_spin: false,
        }
    }

    /// Opens one that can be waited on. It sleeps only if all its endpoints may.
    pub fn open_with(waiter: &Waiter) -> Self {
        Self { waiter: Some(waiter.clone()), ..Self::open() }
    }

    /// Closes it and the endpoints that it owns, as dropping does.
    pub fn close(self) {}

    /// Reports one `side` of `endpoint` from now on.
    pub fn bind(&mut self, mut endpoint: S, side: Side) -> Binding {
        if let Some(waiter) = &self.waiter {
            endpoint.wait_handles(|handle| {
                if let Err(error) = waiter.watch(handle) {
                    tracing::warn!("waits will spin: {error}");
                    self.must_spin = true;
                }
            });
            waiter.wake();
        }
        self.bindings_made += 1;
        self.bound.push((Binding(self.bindings_made), side, endpoint));
        Binding(self.bindings_made)
    }

    /// Gives an endpoint back. What it has completed so far can still be read here.
    pub fn unbind(&mut self, binding: Binding) -> Option<S> {
        let (_, side, mut endpoint) = self.bound.remove(self.position(binding)?);
        endpoint.drain(side, usize::MAX, |completion| {
            self.pending.push_back(completion);
            Continue(())
        });
        if let Some(waiter) = &self.waiter {
            endpoint.wait_handles(|handle| waiter.set().unwatch(handle));
            // Its other side may still be bound.
            for (_, _, other) in &mut self.bound {
                other.wait_handles(|handle| self.must_spin |= waiter.watch(handle).is_err());
            }
            waiter.wake();
        }
        Some(endpoint)
    }

    /// A bound endpoint, to post on.
    #[inline]
    pub fn endpoint(&mut self, binding: Binding) -> Option<&mut S> {
        self.position(binding).map(|index| &mut self.bound[index].2)
    }

    /// Drives the endpoints and returns a completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<S::Completion> {
        let mut next = self.pending.pop_front();
        Self::drain(&mut self.bound, &mut self.first, usize::from(next.is_none()), |completion| {
            next = Some(completion);
            Continue(())
        });
        next
    }

    /// Drives the endpoints, and leaves their completions to be read.
    #[inline]
    pub fn progress(&mut self) {
        Self::drain(&mut self.bound, &mut self.first, 0, |_| Break(()));
    }

    /// Returns the next completion, or [`Error::TimedOut`]. It must have been opened with a waiter.
    pub fn wait(&mut self, timeout: Duration) -> Result<S::Completion, Error> {
        let waiter = self.waiter.clone().ok_or_else(Error::no_waiter)?;
        waiter.wait(timeout, self, Self::poll, Self::arm).ok_or(Error::TimedOut)
    }

    /// Whether a program's own event loop may now sleep on the waiter's
    /// [handle](Waiter::wait_handle). If not, poll and ask again.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.waiter.clone().is_some_and(|waiter| waiter.prepare(|notifier| self.arm(notifier)))
    }

    /// [`CqSource::arm`] for all its endpoints.
    pub fn arm(&mut self, notifier: &Notifier) -> Duration {
        let most =
            if self.pending.is_empty() && !self.must_spin { Duration::MAX } else { Duration::ZERO };
        self.bound.iter_mut().fold(most, |idle, (_, side, endpoint)| {
            if idle.is_zero() { idle } else { idle.min(endpoint.arm(*side, notifier)) }
        })
    }

    #[inline]
    fn position(&self, binding: Binding) -> Option<usize> {
        self.bound.binary_search_by_key(&binding.0, |(binding, ..)| binding.0).ok()
    }

    /// Every endpoint is driven, even once `max` completions are taken or `take` has broken.
    #[inline(always)]
    fn drain(
        bound: &mut [(Binding, Side, S)],
        first: &mut usize,
        max: usize,
        take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        if let [(_, side, only)] = bound {
            return only.drain(*side, max, take);
        }
        Self::drain_round_robin(bound, first, max, take);
    }

    #[inline(always)]
    fn drain_round_robin(
        bound: &mut [(Binding, Side, S)],
        first: &mut usize,
        mut max: usize,
        mut take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        *first = if *first + 1 < bound.len() { *first + 1 } else { 0 };
        let mut index = *first;
        for _ in 0..bound.len() {
            let (_, side, endpoint) = &mut bound[index];
            endpoint.drain(*side, max, |completion| {
                let flow = take(completion);
                max = if flow.is_break() { 0 } else { max - 1 };
                flow
            });
            index = if index + 1 < bound.len() { index + 1 } else { 0 };
        }
    }
}

/// The arrays that a read fills.
struct Output<'a, F> {
    entries: &'a mut [MaybeUninit<F>],
    sources: &'a mut [MaybeUninit<FiAddr>],
    count: usize,
}

impl<F: for<'a> From<&'a CqEntry>> Output<'_, F> {
    /// Stores a success, and holds a failure.
    #[inline(always)]
    fn take(&mut self, entry: CqEntry, pending: &mut VecDeque<CqEntry>) -> ControlFlow<()> {
        if entry.error.is_some() {
            pending.push_back(entry);
            return Break(());
        }
        self.entries[self.count].write((&entry).into());
        self.sources.get_mut(self.count).map(|source| source.write(entry.source));
        self.count += 1;
        Continue(())
    }
}

/// Reading as libfabric does: successes in the caller's format, and failures apart.
impl<S: CqSource<Completion = CqEntry>> Cq<S> {
    /// Drives the endpoints and fills the start of `entries`, and of `sources` as far as it goes.
    /// Returns how many, stopping before a failure: see [`has_error`](Self::has_error).
    #[inline(always)]
    pub fn read<F: for<'a> From<&'a CqEntry>>(
        &mut self,
        entries: &mut [MaybeUninit<F>],
        sources: &mut [MaybeUninit<FiAddr>],
    ) -> usize {
        let ([(_, side, only)], true) = (&mut self.bound[..], self.pending.is_empty()) else {
            return self.read_any(entries, sources);
        };
        let (room, mut output) = (entries.len(), Output { entries, sources, count: 0 });
        only.drain(
            *side,
            room,
            #[inline(always)]
            |entry| output.take(entry, &mut self.pending),
        );
        output.count
    }

    #[inline(never)]
    fn read_any<F: for<'a> From<&'a CqEntry>>(
        &mut self,
        entries: &mut [MaybeUninit<F>],
        sources: &mut [MaybeUninit<FiAddr>],
    ) -> usize {
        let (room, mut output) = (entries.len(), Output { entries, sources, count: 0 });
        while output.count < room
            && let Some(entry) = self.pending.pop_front_if(|entry| entry.error.is_none())
        {
            _ = output.take(entry, &mut self.pending);
        }
        let max = if self.pending.is_empty() { room - output.count } else { 0 };
        Self::drain(
            &mut self.bound,
            &mut self.first,
            max,
            #[inline(always)]
            |entry| output.take(entry, &mut self.pending),
        );
        output.count
    }

    /// Whether [`read`](Self::read) has come to a failure.
    #[inline]
    pub fn has_error(&self) -> bool {
        self.pending.front().is_some_and(|entry| entry.error.is_some())
    }

    /// Whether there is an entry of either kind. It stays to be read.
    #[inline(never)]
    pub fn has_entry(&mut self) -> bool {
        if self.pending.is_empty() {
            let next = self.poll();
            self.pending.extend(next);
        }
        !self.pending.is_empty()
    }

    /// Takes the next entry if it is a failure.
    pub fn read_error(&mut self) -> Option<CqEntry> {
        self.has_entry().then(|| self.pending.pop_front_if(|entry| entry.error.is_some()))?
    }
}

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

    /// Says how long the caller may sleep on its wait handles and `notifier` without missing a
    /// completion of `side` or holding up the endpoint. Zero means "poll again".
    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration;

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

            fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
                let $this = self;
                $endpoint.arm(side, notifier)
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
