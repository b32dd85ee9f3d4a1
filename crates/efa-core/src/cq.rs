//! The completion queue (`fid_cq`), which progresses its endpoints and gathers their completions.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::internal::Notifier;
use crate::{CqEntry, Error, FiAddr, Side, WaitHandle, Waiter};

/// Identifies an endpoint within its [`Cq`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding(u64);

/// A completion queue for any number of endpoints. A lone endpoint needs none: poll it directly.
#[derive(Debug)]
pub struct Cq<S: CqSource> {
    /// The endpoints, sorted by binding.
    bound: Vec<(Binding, Side, S)>,
    bindings_made: u64,
    /// The endpoint that is read first. It rotates, so that a busy one cannot starve the others.
    first: usize,
    /// Completions taken from an endpoint and not yet read: an error, or an unbound endpoint's.
    pending: VecDeque<S::Completion>,
    waiter: Option<Waiter>,
    /// The waiter could not watch some endpoint, so waits must not sleep.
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

    /// Opens a queue that can be waited on. A wait sleeps only if every endpoint allows it.
    pub fn open_with(waiter: &Waiter) -> Self {
        Self { waiter: Some(waiter.clone()), ..Self::open() }
    }

    /// Closes the queue and the endpoints that it owns, as dropping does.
    pub fn close(self) {}

    /// Binds `endpoint`, so that the queue reports its completions of `side`.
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

    /// Unbinds an endpoint and returns it. Its completions so far can still be read here.
    pub fn unbind(&mut self, binding: Binding) -> Option<S> {
        let (_, side, mut endpoint) = self.bound.remove(self.position(binding)?);
        endpoint.drain(side, usize::MAX, |completion| {
            self.pending.push_back(completion);
            Continue(())
        });
        if let Some(waiter) = &self.waiter {
            endpoint.wait_handles(|handle| waiter.set().unwatch(handle));
            // The same endpoint may still be bound for its other side.
            for (_, _, other) in &mut self.bound {
                other.wait_handles(|handle| self.must_spin |= waiter.watch(handle).is_err());
            }
            waiter.wake();
        }
        Some(endpoint)
    }

    /// Returns a bound endpoint, to post on.
    #[inline]
    pub fn endpoint(&mut self, binding: Binding) -> Option<&mut S> {
        self.position(binding).map(|index| &mut self.bound[index].2)
    }

    /// Progresses the endpoints and returns a completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<S::Completion> {
        let mut next = self.pending.pop_front();
        Self::drain(&mut self.bound, &mut self.first, usize::from(next.is_none()), |completion| {
            next = Some(completion);
            Continue(())
        });
        next
    }

    /// Progresses the endpoints without reading a completion.
    #[inline]
    pub fn progress(&mut self) {
        Self::drain(&mut self.bound, &mut self.first, 0, |_| Break(()));
    }

    /// Waits for the next completion.
    ///
    /// # Errors
    /// [`Error::TimedOut`], or [`Error::Invalid`] if the queue was opened without a waiter.
    pub fn wait(&mut self, timeout: Duration) -> Result<S::Completion, Error> {
        let waiter = self.waiter.clone().ok_or_else(Error::no_waiter)?;
        waiter.wait(timeout, self, Self::poll, Self::arm).ok_or(Error::TimedOut)
    }

    /// Returns whether the program's event loop may now sleep on the waiter's
    /// [handle](Waiter::wait_handle), like `fi_trywait`. If not, poll and ask again.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.waiter.clone().is_some_and(|waiter| waiter.prepare(|notifier| self.arm(notifier)))
    }

    /// Calls [`CqSource::arm`] on every endpoint, and returns the shortest time.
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

    /// Progresses every endpoint, even after `max` completions are taken or `take` has broken.
    #[inline(always)]
    fn drain(
        bound: &mut [(Binding, Side, S)],
        first: &mut usize,
        mut max: usize,
        mut take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        if let [(_, side, only)] = bound {
            return only.drain(*side, max, take);
        }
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
    /// Stores a success, or moves an error to `pending` and stops.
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

/// Reading as `fi_cq_read` does: successes in the caller's entry format, and errors separately.
impl<S: CqSource<Completion = CqEntry>> Cq<S> {
    /// Progresses the endpoints, fills the start of `entries` and of `sources` (which may be
    /// shorter), and returns the count. It stops before an [error](Self::has_error).
    #[inline(always)]
    pub fn read<F: for<'a> From<&'a CqEntry>>(
        &mut self,
        entries: &mut [MaybeUninit<F>],
        sources: &mut [MaybeUninit<FiAddr>],
    ) -> usize {
        let ([(_, side, only)], true) = (&mut self.bound[..], self.pending.is_empty()) else {
            return self.read_any(entries, sources);
        };
        let wants_source = !sources.is_empty();
        let (room, mut output) = (entries.len(), Output { entries, sources, count: 0 });
        only.drain_with(
            *side,
            room,
            wants_source,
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

    /// Whether [`read`](Self::read) has stopped at an error (`-FI_EAVAIL`).
    #[inline]
    pub fn has_error(&self) -> bool {
        self.pending.front().is_some_and(|entry| entry.error.is_some())
    }

    /// Whether there is a success or an error to read. The entry is not consumed.
    #[inline(never)]
    pub fn has_entry(&mut self) -> bool {
        if self.pending.is_empty() {
            let next = self.poll();
            self.pending.extend(next);
        }
        !self.pending.is_empty()
    }

    /// Takes the next entry if it is an error (`fi_cq_readerr`).
    pub fn read_error(&mut self) -> Option<CqEntry> {
        self.has_entry().then(|| self.pending.pop_front_if(|entry| entry.error.is_some()))?
    }
}

/// An endpoint, or a shared handle to one, that a [`Cq`] can read.
///
/// A queue that owns its endpoints takes no lock. To have different queues for sending and
/// receiving, or to post from other threads, bind an `Rc<RefCell<_>>` or an `Arc<Mutex<_>>`.
///
/// Only efa-rs implements this trait and calls its methods, which may change.
pub trait CqSource {
    /// The type of the endpoint's completions.
    type Completion;

    /// Progresses the endpoint, then passes up to `max` completions to `take`, until it breaks. A
    /// `max` of `usize::MAX` takes what has already completed, without progress.
    fn drain(
        &mut self,
        side: Side,
        max: usize,
        take: impl FnMut(Self::Completion) -> ControlFlow<()>,
    );

    /// [`drain`](Self::drain), which may leave out each completion's source unless `wants_source`.
    #[inline(always)]
    fn drain_with(
        &mut self,
        side: Side,
        max: usize,
        _wants_source: bool,
        take: impl FnMut(Self::Completion) -> ControlFlow<()>,
    ) {
        self.drain(side, max, take);
    }

    /// Arms the endpoint, and returns how long the caller may sleep on its wait handles and
    /// `notifier` without missing a completion of `side` or a timer. Zero means "poll again".
    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration;

    /// Passes each wait handle to `each`. The handles live as long as the endpoint.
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
